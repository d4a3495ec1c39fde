"""The training table: one row a window of consecutive events, with the negatives drawn for it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recall_spark.cluster.tasks import EVENTS_PER_PARTITION, read_parquet, read_users, spark_uri
from recall_spark.config.loading import fingerprint
from recall_spark.config.settings import Settings
from recall_spark.sampling.distributions import segment_probabilities
from recall_spark.sampling.draws import Urn, draw_excluding, mix, unit_interval
from recall_spark.tables.catalogue import Catalogue, write_table
from recall_spark.tables.layout import DatasetFolder, WindowsFolder
from recall_spark.tables.manifests import SEGMENTS, Dataset, Segment, WindowTables
from recall_spark.tables.ragged import Membership, Ragged, enumerate_counts, to_lists

SCHEMA = "key bigint, user int, profile array<int>, items array<int>, negatives array<int>, segment string"
# Each file is one row group, which is Petastorm's unit of sharding and of memory.
ROWS_PER_FILE = 4_096
VALUES_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Windows:
    owners: np.ndarray
    """Each window's row among the users that it was cut from."""
    keys: np.ndarray
    items: np.ndarray
    negatives: np.ndarray


@dataclass(frozen=True)
class Cutter:
    """Cuts `length` targets at a time, each window with the `history` items that lead up to them."""

    length: int
    history: int
    negatives: int
    seed: int
    replay_share: float = 0

    def cut(self, users: np.ndarray, histories: Ragged, starts: np.ndarray, urn: Urn) -> Iterator[Windows]:
        """All windows with a target from `starts` on, and the replayed share of those before.

        Windows are counted back from the latest event, so it is the oldest that comes out short.
        """
        owners, steps = enumerate_counts(-((1 - histories.lengths) // self.length).clip(max=0))
        ends = histories.lengths[owners] - steps * self.length
        keys = mix(mix(mix(np.array([self.seed]), 0), users[owners]), ends)
        kept = np.flatnonzero((ends > starts[owners]) | (unit_interval(keys) < self.replay_share))
        own, step = (Membership(histories), max(1, VALUES_AT_ONCE // (self.history + self.length + self.negatives)))
        for rows in (kept[start : start + step] for start in range(0, len(kept), step)):
            draw_keys = mix(keys[rows, None], np.arange(self.negatives)).ravel()
            drawn = draw_excluding(lambda _, at: urn.draw(at), draw_keys, owners[rows].repeat(self.negatives), own)
            items = histories[owners[rows]].between(0, ends[rows]).last(self.history + self.length)
            yield Windows(owners[rows], keys[rows], items, drawn.reshape(len(rows), -1))


def cut_windows(users: DataFrame, cutters: dict[Segment, Cutter], urns: dict[Segment, Urn], is_warm: bool) -> DataFrame:
    shared = users.sparkSession.sparkContext.broadcast(urns)

    def cut(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            histories = Ragged.from_arrow(batch["items"])
            validation, test = batch["validation_start"].to_numpy(), batch["test_start"].to_numpy()
            spans = {
                "train": (np.zeros_like(validation), validation),
                "validation": (batch["unseen_start"].to_numpy() if is_warm else validation, test),
                "test": (test, histories.lengths),
            }
            for segment, cutter in cutters.items():
                start, end = spans[segment]
                for windows in cutter.cut(
                    batch["user"].to_numpy(), histories.between(0, end), start, shared.value[segment]
                ):
                    yield pa.record_batch(
                        {
                            "key": windows.keys.view(np.int64),
                            "user": batch["user"].take(windows.owners),
                            "profile": batch["profile"].take(windows.owners),
                            "items": to_lists(windows.items),
                            "negatives": to_lists(windows.negatives),
                            "segment": pa.repeat(segment, len(windows.keys)),
                        }
                    )

    return users.drop("user_id").mapInArrow(cut, SCHEMA)


def count_draws(windows: DataFrame) -> DataFrame:
    """logQ comes from these counts: excluding users' own items makes popular ones rarer than their formula."""
    return windows.select("segment", F.explode("negatives").alias("item")).groupBy("segment", "item").count()


def windows_name(recipe: Settings, is_warm: bool) -> str:
    """Runs that would cut the same table share it."""
    negatives = recipe.negatives
    return fingerprint(
        recipe.seed, recipe.windows, recipe.model.history, negatives.method, negatives.per_window, is_warm
    )


def write_windows(
    spark: SparkSession, recipe: Settings, source: DatasetFolder, dataset: Dataset, is_warm: bool, folder: WindowsFolder
) -> WindowTables:
    length, history, per_window = recipe.windows.length, recipe.model.history, recipe.negatives.per_window
    assert length and history and per_window
    segments = [segment for segment in SEGMENTS[1 if is_warm else 0 :] if dataset.users[segment]]
    # The data's digest varies which old windows are replayed from one night to the next.
    salt = int(dataset.log.digest) % 2**32 if is_warm else 0
    cutters = {
        segment: Cutter(
            length, history, per_window, _segment_seed(recipe.seed, salt, segment), recipe.windows.replay_share
        )
        for segment in segments
    }
    catalogue = Catalogue.read(source.root)
    urns = {segment: Urn(segment_probabilities(recipe.negatives.method, catalogue, segment)) for segment in segments}
    # Keys are hashes, so this shuffles. The count follows the data and not the cluster, as the order must.
    partitions = 2 * math.ceil(dataset.log.events / EVENTS_PER_PARTITION / 2)
    (
        cut_windows(read_users(spark, source), cutters, urns, is_warm)
        .repartition(partitions, "key")
        .sortWithinPartitions("segment", "key")
        .write.option("maxRecordsPerFile", ROWS_PER_FILE)
        .parquet(spark_uri(folder.table), mode="overwrite", partitionBy="segment")
    )
    draws = count_draws(read_parquet(spark, folder.table, SCHEMA)).toArrow()
    write_table(draws, folder.draws)
    totals = draws.group_by("segment").aggregate([("count", "sum")]).to_pylist()
    return WindowTables(rows={row["segment"]: row["count_sum"] // per_window for row in totals})


def _segment_seed(seed: int, salt: int, segment: Segment) -> int:
    return int(np.random.SeedSequence([seed, salt, SEGMENTS.index(segment)]).generate_state(1)[0])
