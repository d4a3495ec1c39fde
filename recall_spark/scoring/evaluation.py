"""Measures the model on the test events. Executors score their users, and only sums reach the driver."""

from collections.abc import Iterator
from functools import reduce
from operator import add

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.cluster.tasks import in_chunks, on_partitions, read_users, sample_users
from recall_spark.config.settings import Settings
from recall_spark.scoring.groups import Groups
from recall_spark.scoring.tally import Tally
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.layout import DatasetFolder
from recall_spark.tables.manifests import Dataset, Evaluation, Trial

ALWAYS_REPORTED = (10, 100)


def evaluate_model(
    spark: SparkSession,
    settings: Settings,
    data: DatasetFolder,
    dataset: Dataset,
    model: UPath,
    rival: tuple[UPath, DatasetFolder] | None,
) -> Evaluation:
    """`rival` is the champion's model and data, where some test events are new to it."""
    cutoffs = sorted({*settings.evaluate.k, *ALWAYS_REPORTED})
    eligible = int(Catalogue.read(model).column("eligible").sum())
    # On a small catalogue every model would hit in a list of 100.
    trial_k = max(1, min(100, eligible // 10))
    groups = Groups(settings.cold_start.events, dataset.log.typical_history)
    rival_model = rival[0] if rival else None

    def score(batches: Iterator[pa.RecordBatch]) -> Tally:
        from recall_spark.scoring.scorer import Scorer

        scorer = Scorer(model, rival_model, cutoffs, trial_k, groups)
        for batch in in_chunks(batches, max(1, 200_000 // cutoffs[-1])):
            scorer.add(batch)
        return scorer.tally

    users = read_users(spark, data).where("size(items) > greatest(test_start, 1)")
    users = sample_users(users, dataset.users["test"], settings.evaluate.users(eligible))
    if rival:
        users = _with_rival_profiles(users, read_users(spark, rival[1]))
    tally = reduce(add, on_partitions(users, score))
    metrics = {name: tally.comparison(name).mean for name in tally.sums if not name.startswith("trial")}
    empty = [name for name in metrics if name.endswith(("_items_share", "_histories_share")) and not metrics[name]]
    metrics = {name: value for name, value in metrics.items() if name not in empty}
    metrics |= {name: len(items) / eligible for name, items in tally.items.items()}
    trial = Trial(
        k=trial_k,
        protocol=f"{settings.split.method}, repeats {settings.recommend.allow_repeats}",
        chance=trial_k / eligible,
        model=tally.comparison("trial"),
        over_popular=tally.comparison("trial_over_popular"),
        over_champion=tally.comparison("trial_over_champion"),
    )
    return Evaluation(users=tally.comparison("hit_at_10").users, metrics=metrics, trial=trial)


def _with_rival_profiles(users: DataFrame, rival_users: DataFrame) -> DataFrame:
    # Its features may differ from tonight's.
    return users.join(rival_users.select("user", F.col("profile").alias("rival_profile")), "user", "left")
