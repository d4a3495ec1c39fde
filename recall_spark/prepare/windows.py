"""The training table: one row a window of consecutive events, with the negatives drawn for it."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.cluster.tasks import in_whole_groups, read_parquet, read_users, write_parquet
from recall_spark.config.loading import fingerprint
from recall_spark.config.settings import Settings
from recall_spark.errors import InputError
from recall_spark.prepare.cutting import Cutter
from recall_spark.prepare.graph import MAX_GRAPH_EVENTS, find_edges, find_neighbours
from recall_spark.prepare.negatives import build_drawers
from recall_spark.prepare.window_files import DRAWS_SCHEMA, Segments, WindowWriter
from recall_spark.storage import remove
from recall_spark.tables.catalogue import Catalogue, write_table
from recall_spark.tables.layout import EXPOSURES_SCHEMA, DatasetFolder, WindowsFolder
from recall_spark.tables.manifests import SEGMENTS, Dataset, WindowTables

# A task holds a part's windows in memory to shuffle them.
EVENTS_PER_PART = 500_000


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
    for segment in SEGMENTS:
        remove(folder.segment(segment))
    # The count follows the data and not the cluster, so that one seed gives one table.
    parts = 2 * math.ceil(dataset.log.events / EVENTS_PER_PART / 2)
    draws = write_windows(
        users, parts, WindowWriter(segments, dataset.item_rows, is_warm, "targets" in negatives.tables, folder)
    ).toArrow()
    write_table(draws, folder.draws)
    rows = draws.filter(pc.field("table") == "rows").to_pylist()
    WindowTables(rows={row["segment"]: row["count"] for row in rows}).write(folder.root)
    return folder


def write_windows(users: DataFrame, parts: int, writer: WindowWriter) -> DataFrame:
    """How often each item was drawn. Collecting this writes the table."""
    shared = users.sparkSession.sparkContext.broadcast(writer)

    def write(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return shared.value.write(in_whole_groups(batches, "part", 1))

    # Few tasks, since each reports a count for every item.
    tasks = min(parts, 2 * users.sparkSession.sparkContext.defaultParallelism)
    parted = users.drop("user_id", "times").withColumn("part", F.col("user") % parts)
    counts = parted.repartitionById(tasks, "part").sortWithinPartitions("part").mapInArrow(write, DRAWS_SCHEMA)
    return counts.groupBy("segment", "table", "item").agg(F.sum("count").alias("count"))


def _segments(recipe: Settings, dataset: Dataset, catalogue: Catalogue, is_warm: bool, miner: UPath | None) -> Segments:
    windows, history = recipe.windows, recipe.model.history
    assert history
    # A warm night has no long pass: its first table holds all that the champion has not met.
    wanted = SEGMENTS[1:] if is_warm else [segment for segment in SEGMENTS if dataset.users[segment]]
    # The data's digest varies which old windows are replayed from one night to the next.
    salt = int(dataset.log.digest) % 2**32 if is_warm else 0
    seeds = dict(zip(SEGMENTS, np.random.SeedSequence([recipe.seed, salt]).generate_state(3).tolist(), strict=True))
    return {
        segment: (
            Cutter(windows.length_in(segment), history, seeds[segment], windows.replay_share),
            build_drawers(recipe.negatives, catalogue, dataset.item_features, segment, miner),
        )
        for segment in wanted
    }
