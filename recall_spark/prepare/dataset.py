"""Splits the inputs, and writes the item and user tables."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recall_spark.cluster.tasks import partitions_for, read_users, sample_users, write_parquet
from recall_spark.config.settings import Settings, Split
from recall_spark.errors import InputError
from recall_spark.prepare.catalogue import build_catalogue
from recall_spark.prepare.counts import count_clicks
from recall_spark.prepare.features import fit_features, ids_do_not_match
from recall_spark.prepare.impressions import count_impressions, line_up
from recall_spark.prepare.split import Splitter, choose_cutoffs, sample_times
from recall_spark.prepare.users import UserWriter, count_by_bucket, join_earlier, write_users
from recall_spark.reading.features import FeatureTable
from recall_spark.reading.histories import BUCKETS
from recall_spark.reading.inputs import Inputs
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.features import FeatureSpace
from recall_spark.tables.layout import COUNTS, DatasetFolder
from recall_spark.tables.manifests import SEGMENTS, Cutoffs, Dataset, Rival
from recall_spark.tables.vocabulary import FIRST_ID

VALIDATION_USERS = 5_000
PROFILES_SAMPLED = 500_000


@dataclass(frozen=True)
class Earlier:
    """The champion's data, whose numbers the new tables keep."""

    folder: DatasetFolder
    dataset: Dataset


def write_dataset(
    spark: SparkSession, inputs: Inputs, settings: Settings, earlier: Earlier | None, folder: DatasetFolder
) -> Dataset:
    split, before = settings.split, earlier.dataset if earlier else None
    _check_catalogue_fits(inputs.items.rows if inputs.items else 0, settings.most_items)
    rival = _rival(inputs, split, before)
    histories = inputs.events.histories
    cutoffs = _cutoffs(histories, inputs, split, before, rival) if split.method == "time" else None
    splitter = Splitter(cutoffs, rival, before.log.last_time if before else -math.inf)
    everybody = join_earlier(histories, read_users(spark, earlier.folder) if earlier else None)

    _check_ids_match(inputs, histories)
    buckets = count_by_bucket(everybody, splitter).toArrow()
    users = {segment: int(buckets[segment].to_numpy().sum()) for segment in SEGMENTS}
    if not users["train"] or not users["test"]:
        raise _too_small(inputs, split)
    newcomers = np.bincount(buckets["bucket"].to_numpy(), buckets["new"].to_numpy(), BUCKETS).astype(int)
    firsts = (before.user_rows if before else FIRST_ID) + np.append(0, np.cumsum(newcomers))

    listing = inputs.items.frame.toArrow() if inputs.items else None
    item_features = FeatureSpace()
    if inputs.items and listing:
        known = before.item_features if before else FeatureSpace()
        item_features = fit_features("items", listing["features"].combine_chunks(), inputs.items.source, known)
    counts = [_collect_clicks(count_clicks(histories, splitter), inputs, settings.most_items)]
    if inputs.impressions:
        counts.append(count_impressions(inputs.impressions.histories, histories, splitter).toArrow())
    earlier_items = Catalogue.read(earlier.folder.root) if earlier else None
    catalogue = build_catalogue(counts, listing, item_features, earlier_items, inputs)
    catalogue.write(folder.root)
    if inputs.impressions:
        write_parquet(line_up(inputs.impressions.histories, histories, catalogue.vocabulary), folder.exposures)

    user_features = _fit_profiles(inputs.users, before.user_features if before else FeatureSpace())
    profiles = inputs.users.frame if inputs.users and user_features.fields else None
    writer = UserWriter(splitter, catalogue.vocabulary, user_features, firsts, folder.users)
    agreement = write_users(everybody, profiles, partitions_for(spark, inputs.log.events), writer)
    validating = read_users(spark, folder).where("test_start > greatest(validation_start, 1)")
    write_parquet(sample_users(validating, users["validation"], VALIDATION_USERS), folder.validation_users)

    totals = np.diff([0, *(catalogue.column(COUNTS[segment]).sum() for segment in SEGMENTS)])
    return Dataset(
        log=inputs.log,
        split=split,
        items=len(counts[0]),
        item_rows=len(catalogue),
        user_rows=firsts[-1],
        events=dict(zip(SEGMENTS, totals.tolist(), strict=True)),
        users=users,
        cutoffs=cutoffs,
        follows_champion=bool(before and cutoffs and cutoffs.validation > before.log.last_time),
        rival=rival,
        agreement=agreement,
        item_features=item_features,
        user_features=user_features,
    ).write(folder.root)


def _collect_clicks(counts: DataFrame, inputs: Inputs, most: int) -> pa.Table:
    """A catalogue past the limit never reaches the driver."""
    if inputs.log.events <= most:
        return counts.toArrow()
    try:
        _check_catalogue_fits(counts.persist().count(), most)
        return counts.toArrow()
    finally:
        counts.unpersist()


def _check_catalogue_fits(items: int, most: int) -> None:
    if items > most:
        raise InputError(
            f"{items:,} items are more than the {most:,} whose table fits in train.max_table_gb. Keep fewer "
            "items, lower model.dimension, or raise the limit: each rank needs eight times that much memory"
        )


def _check_ids_match(inputs: Inputs, histories: DataFrame) -> None:
    others = {
        "users": inputs.users.frame.select(F.col("id").alias("user_id")) if inputs.users else None,
        "impressions": inputs.impressions.histories.select("user_id") if inputs.impressions else None,
    }
    for section, ids in others.items():
        if ids is not None and histories.join(ids, "user_id", "semi").isEmpty():
            raise ids_do_not_match(section, histories.head(1)[0].user_id, ids.head(1)[0].user_id)


def _rival(inputs: Inputs, split: Split, before: Dataset | None) -> Rival | None:
    """The published champion has met every event up to its last; its measured twin, none of its test events."""
    if before is None:
        return None
    if inputs.log.last_time > before.log.last_time:
        return "model"
    # Where a time alone divides its test events from the rest, it does so in a corrected log too.
    is_by_time = before.cutoffs and not before.cutoffs.halved and inputs.log.last_time == before.log.last_time
    return "measured" if split == before.split and (is_by_time or inputs.log.digest == before.log.digest) else None


def _cutoffs(
    histories: DataFrame, inputs: Inputs, split: Split, before: Dataset | None, rival: Rival | None
) -> Cutoffs:
    if rival == "measured" and before and before.cutoffs:
        return before.cutoffs
    times = np.sort(sample_times(histories, inputs.log.events).toArrow()["time"].to_numpy())
    if not len(times):
        raise _too_small(inputs, split)
    return choose_cutoffs(times, split, before.log.last_time if before else None)


def _fit_profiles(table: FeatureTable | None, known: FeatureSpace) -> FeatureSpace:
    if table is None:
        return FeatureSpace()
    sample = sample_users(table.frame.withColumnRenamed("id", "user_id"), table.rows, PROFILES_SAMPLED)
    return fit_features("users", sample.toArrow()["features"].combine_chunks(), table.source, known)


def _too_small(inputs: Inputs, split: Split) -> InputError:
    need = (
        "users with two or more events before the held-out times, and some with later ones; where all times "
        "are alike, set split.method = 'leave-last-out'"
        if split.method == "time"
        else "a user with four or more events"
    )
    return InputError(
        f"{inputs.log.events:,} events of {inputs.log.users:,} users are too few to split: it takes {need}"
    )
