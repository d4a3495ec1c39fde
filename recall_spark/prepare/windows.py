"""The training table: one row a window of consecutive events, with the negatives drawn for it."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.cluster.tasks import EVENTS_PER_PARTITION, read_parquet, read_users, spark_uri, write_parquet
from recall_spark.config.loading import fingerprint
from recall_spark.config.settings import Settings
from recall_spark.errors import InputError
from recall_spark.prepare.cutting import Cutter
from recall_spark.prepare.graph import MAX_GRAPH_EVENTS, find_edges, find_neighbours
from recall_spark.prepare.negatives import Drawer, FromDistribution, build_drawers
from recall_spark.tables.catalogue import Catalogue, write_table
from recall_spark.tables.layout import EXPOSURES_SCHEMA, DatasetFolder, WindowsFolder, negatives_column
from recall_spark.tables.manifests import SEGMENTS, Dataset, Segment, WindowTables
from recall_spark.tables.ragged import to_lists
from recall_spark.tables.vocabulary import PADDING

# Each file is one row group, which is Petastorm's unit of sharding and of memory.
ROWS_PER_FILE = 4_096
Segments = dict[Segment, tuple[Cutter, dict[str, Drawer]]]


def ensure_windows(
    spark: SparkSession, recipe: Settings, data: DatasetFolder, is_warm: bool = False, miner: UPath | None = None
) -> WindowsFolder:
    """The table for a recipe, written unless another run has cut the very same."""
    negatives, needs_edges = recipe.negatives, recipe.model.encoder == "lightgcn"
    drawn = negatives.tables, negatives.per_window, negatives.group, negatives.mined.ranks, miner and str(miner)
    folder = data.windows(fingerprint(recipe.seed, recipe.windows, recipe.model.history, drawn, needs_edges, is_warm))
    if WindowTables.find(folder.root):
        return folder
    dataset, users = Dataset.read(data.root), read_users(spark, data)
    if needs_edges:
        if dataset.log.events > MAX_GRAPH_EVENTS:
            raise InputError(
                f"every rank holds lightgcn's whole graph, so it takes at most {MAX_GRAPH_EVENTS:,} events"
            )
        write_parquet(find_edges(users), folder.edges)
    if "neighbours" in negatives.tables:
        write_parquet(find_neighbours(users), folder.neighbours)
    if "exposed" in negatives.tables:
        users = users.join(read_parquet(spark, data.exposures, EXPOSURES_SCHEMA), "user_id", "left")
    segments = _segments(recipe, dataset, Catalogue.read(data.root), is_warm, miner)
    # Keys are hashes, so this shuffles. The count follows the data and not the cluster, as the order must.
    partitions = 2 * math.ceil(dataset.log.events / EVENTS_PER_PARTITION / 2)
    windows = (
        cut_windows(users, segments, is_warm).repartition(partitions, "key").sortWithinPartitions("segment", "key")
    )
    windows.write.option("maxRecordsPerFile", ROWS_PER_FILE).parquet(spark_uri(folder.table), "overwrite", "segment")

    draws = count_draws(read_parquet(spark, folder.table, windows.schema.toDDL()), _counted(recipe, segments)).toArrow()
    write_table(draws, folder.draws)
    rows = draws.filter(pc.field("table") == "rows").to_pylist()
    WindowTables(rows={row["segment"]: row["count"] for row in rows}).write(folder.root)
    return folder


def cut_windows(users: DataFrame, segments: Segments, is_warm: bool) -> DataFrame:
    shared = users.sparkSession.sparkContext.broadcast(segments)

    def cut(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            validation, test = batch["validation_start"].to_numpy(), batch["test_start"].to_numpy()
            spans = {
                "train": (np.zeros_like(validation), validation),
                "validation": (batch["unseen_start"].to_numpy() if is_warm else validation, test),
                "test": (test, batch["items"].value_lengths().to_numpy()),
            }
            for segment, (cutter, drawers) in shared.value.items():
                for windows in cutter.cut(batch, *spans[segment]):
                    yield pa.record_batch(
                        {
                            "key": windows.keys.view(np.int64),
                            "user": batch["user"].take(windows.owners),
                            "profile": batch["profile"].take(windows.owners),
                            "items": to_lists(windows.items),
                            **{negatives_column(name): to_lists(draw(windows)) for name, draw in drawers.items()},
                            "segment": pa.repeat(segment, len(windows)),
                        }
                    )

    negatives = "".join(f"{negatives_column(name)} array<int>, " for name in segments["test"][1])
    schema = f"key bigint, user int, profile array<int>, items array<int>, {negatives}segment string"
    return users.drop("user_id").mapInArrow(cut, schema)


def count_draws(windows: DataFrame, lists: dict[str, Column]) -> DataFrame:
    """logQ comes from these counts: excluding users' own items makes popular ones rarer than their formula."""
    by_table = F.create_map(*(part for name, items in lists.items() for part in (F.lit(name), items)))
    tables = windows.select("segment", F.explode(by_table).alias("table", "items"))
    return (
        tables.select("segment", "table", F.explode("items").alias("item")).groupBy("segment", "table", "item").count()
    )


def _segments(recipe: Settings, dataset: Dataset, catalogue: Catalogue, is_warm: bool, miner: UPath | None) -> Segments:
    length, history = recipe.windows.length, recipe.model.history
    assert length and history
    # A warm night has no long pass: its first table holds all that the champion has not met.
    wanted = [segment for segment in SEGMENTS[is_warm:] if dataset.users[segment]]
    # The data's digest varies which old windows are replayed from one night to the next.
    salt = int(dataset.log.digest) % 2**32 if is_warm else 0
    seeds = dict(zip(SEGMENTS, np.random.SeedSequence([recipe.seed, salt]).generate_state(3).tolist(), strict=True))
    return {
        segment: (
            Cutter(length, history, seeds[segment], recipe.windows.replay_share),
            build_drawers(recipe.negatives, catalogue, dataset.item_features, segment, miner),
        )
        for segment in wanted
    }


def _counted(recipe: Settings, segments: Segments) -> dict[str, Column]:
    drawers, length = segments["test"][1], recipe.windows.length
    assert length
    lists = {name: F.col(negatives_column(name)) for name in drawers if isinstance(drawers[name], FromDistribution)}
    if "targets" in recipe.negatives.tables:
        items, before = F.slice("items", -length, length), F.slice("items", -length - 1, length)
        lists["targets"] = F.array_compact(
            F.zip_with(items, before, lambda item, earlier: F.when(earlier != PADDING, item))
        )
    return lists | {"rows": F.array(F.lit(PADDING))}
