"""The classic flat layouts, for people who train elsewhere: windows of one target, spelled out."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.cluster.tasks import read_users, write_parquet
from recall_spark.config.loading import fingerprint
from recall_spark.config.settings import Layout, Settings
from recall_spark.prepare.cutting import Cutter
from recall_spark.prepare.negatives import FromDistribution
from recall_spark.sampling.distributions import DISTRIBUTIONS, segment_probabilities
from recall_spark.sampling.draws import Urn
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.layout import DatasetFolder
from recall_spark.tables.ragged import to_lists
from recall_spark.tables.vocabulary import PADDING

ITEM = "struct<item: int, features: array<int>>"
SCHEMA = (
    "user_id string, user int, profile array<int>, history array<int>, history_features array<array<int>>, "
    f"positive {ITEM}, negatives array<{ITEM}>"
)
CONTEXT = ("user_id", "user", "profile", "history", "history_features")


def cut_examples(users: DataFrame, cutter: Cutter, drawer: FromDistribution, item_codes: np.ndarray) -> DataFrame:
    """One row for each training target."""
    shared = users.sparkSession.sparkContext.broadcast((drawer, item_codes))

    def cut(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        drawer, codes = shared.value

        def described(items: np.ndarray) -> pa.Array:
            return pa.StructArray.from_arrays([items, to_lists(codes[items])], ["item", "features"])

        for batch in batches:
            ends = batch["validation_start"].to_numpy()
            for windows in cutter.cut(batch, np.zeros_like(ends), ends):
                history, negatives = windows.items[:, :-1], drawer(windows)
                drawn = negatives != PADDING
                offsets = np.append(0, drawn.sum(1).cumsum()).astype(np.int32)
                yield pa.record_batch(
                    {
                        **{name: batch[name].take(windows.owners) for name in CONTEXT[:3]},
                        "history": to_lists(history),
                        "history_features": to_lists(codes[history]),
                        "positive": described(np.ascontiguousarray(windows.items[:, -1])),
                        "negatives": pa.ListArray.from_arrays(offsets, described(negatives[drawn])),
                    }
                )

    return users.mapInArrow(cut, SCHEMA)


def lay_out(examples: DataFrame, layout: Layout) -> DataFrame:
    if layout == "pointwise":
        candidates = examples.select(*CONTEXT, F.posexplode(F.concat(F.array("positive"), "negatives")))
        label = (F.col("pos") == 0).cast("int").alias("label")
        return candidates.select(*CONTEXT, "col.item", F.col("col.features").alias("item_features"), label)
    positive = ("positive.item", F.col("positive.features").alias("item_features"))
    if layout == "pairwise":
        pairs = examples.withColumn("negatives", F.explode("negatives"))
        names = ("negative", "negative_features")
    else:
        pairs, names = examples, ("negatives", "negative_features")
    negatives = (F.col(f"negatives.{part}").alias(name) for part, name in zip(("item", "features"), names, strict=True))
    return pairs.select(*CONTEXT, *positive, *negatives)


def flat_folder(settings: Settings, source: DatasetFolder, layout: Layout) -> UPath:
    export = settings.export
    return source.export(
        f"{layout}-{fingerprint(settings.seed, _distribution(settings), export.history, export.negatives)}"
    )


def write_flat(spark: SparkSession, settings: Settings, source: DatasetFolder, layout: Layout) -> None:
    catalogue = Catalogue.read(source.root)
    cutter, name = Cutter(1, settings.export.history, settings.seed), _distribution(settings)
    drawer = FromDistribution(name, Urn(segment_probabilities(name, catalogue, "train")), settings.export.negatives)
    examples = cut_examples(read_users(spark, source), cutter, drawer, catalogue.column("features"))
    write_parquet(lay_out(examples, layout), flat_folder(settings, source, layout))


def _distribution(settings: Settings) -> str:
    """A method that needs a model or a batch cannot be written down beforehand."""
    return next((name for name in settings.negatives.tables if name in DISTRIBUTIONS), "word2vec")
