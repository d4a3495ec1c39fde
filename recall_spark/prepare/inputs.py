"""Everything that the job reads, scanned once and fingerprinted by content."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.cluster.tasks import partitions_for, write_parquet
from recall_spark.config.settings import Settings
from recall_spark.config.sources import Events, Features, Items, Source
from recall_spark.errors import InputError
from recall_spark.prepare.events import select_events
from recall_spark.prepare.features import FeatureTable, check_features, select_features
from recall_spark.prepare.files import Files, find_files
from recall_spark.prepare.histories import group_histories, summarise
from recall_spark.prepare.sources import read_source, union
from recall_spark.tables.manifests import LogSummary

log = logging.getLogger(__name__)

# On the low side, as for compressed files: too many partitions cost less than too few.
BYTES_PER_EVENT = 10
COMPACT_DATES = "Numbers are read as epoch times: for ones like 20270102, set events.time_format = 'yyyyMMdd'"
LINE_BREAKS = "If quoted fields hold line breaks, set events.multiline."
REMEDIES = {
    "no usable time": f"Unless dates start with the year, set events.time_format, as in 'dd/MM/yyyy'. {LINE_BREAKS}",
    "wrong encoding": "Set events.encoding.",
}


@dataclass(frozen=True)
class Log:
    histories: DataFrame
    summary: LogSummary


@dataclass(frozen=True)
class Inputs:
    events: Log
    impressions: Log | None
    users: FeatureTable | None
    items: FeatureTable | None

    @property
    def log(self) -> LogSummary:
        return self.events.summary

    @property
    def digest(self) -> list[str | None]:
        others = (self.impressions.summary if self.impressions else None, self.users, self.items)
        return [
            self.log.digest,
            self.log.user_id_type,
            self.log.item_id_type,
            *(each.digest if each else None for each in others),
        ]

    def release(self) -> None:
        """Give the cached rows' memory back."""
        logs = (each.histories for each in (self.events, self.impressions) if each)
        for frame in (*logs, *(table.frame for table in (self.users, self.items) if table)):
            frame.unpersist()


def find_inputs(settings: Settings) -> dict[str, Files | None]:
    """Each source's files, or None for a Spark table."""
    return {
        section: find_files(section, source, _needed(source, settings.events)) if source.path else None
        for section, source in settings.sources.items()
    }


def read_inputs(spark: SparkSession, settings: Settings, files: dict[str, Files | None], rejects: UPath) -> Inputs:
    # What is cached is dropped on a failure too, or Spark would answer the corrected input with the old rows.
    with ExitStack() as on_failure:
        users, items = (
            _read_features(spark, section, table, settings.events, files[section], on_failure) if table else None
            for section, table in (("users", settings.users), ("items", settings.items))
        )
        events, impressions = (
            _read_log(spark, settings, source, files[section], rejects / section, on_failure)
            if source and section in files
            else None
            for section, source in (("events", settings.events), ("impressions", settings.impressions))
        )
        assert events
        on_failure.pop_all()
    return Inputs(events, impressions, users, items)


def _read_log(
    spark: SparkSession, settings: Settings, source: Events, files: Files | None, rejects: UPath, on_failure: ExitStack
) -> Log:
    parts = read_source(spark, source, files, _needed(source, source), source.multiline)
    many_files = files is None or len(files.paths) > 1
    events = union([select_events(part, source, settings.period, many_files) for part in parts])
    histories = group_histories(events, _partitions(spark, files)).persist(StorageLevel.DISK_ONLY)
    on_failure.callback(histories.unpersist)
    found = summarise(histories).collect()[0]
    if found.rejected:
        _report_rejected(events, found.rejected, found.events, source, rejects)
    if not found.events:
        period = f" in the period before {settings.as_of}. {COMPACT_DATES}" if settings.as_of else ""
        raise InputError(f"the input is empty: {source.path or source.table} has no events{period}")
    id_types = {"user_id_type": parts[0].id_type(source.user), "item_id_type": parts[0].id_type(source.item)}
    return Log(histories, LogSummary(**found.asDict(), **id_types))


def _partitions(spark: SparkSession, files: Files | None) -> int:
    """Spark does not adapt the partitions of what it caches."""
    if files is None:
        return int(str(spark.conf.get("spark.sql.shuffle.partitions")))
    return partitions_for(spark, files.bytes / BYTES_PER_EVENT)


def _key(table: Features, events: Events) -> str:
    return table.id or (events.item if isinstance(table, Items) else events.user)


def _needed(source: Source, events: Events) -> list[str]:
    if isinstance(source, Features):
        names = [_key(source, events), getattr(source, "title", None), *(source.declared or [])]
    else:
        assert isinstance(source, Events)
        names = [
            source.user,
            source.item,
            source.time,
            source.date_partition,
            *source.only,
            *source.at_least,
            *source.at_most,
        ]
    return [name for name in names if name]


def _read_features(
    spark: SparkSession, section: str, source: Features, events: Events, files: Files | None, on_failure: ExitStack
) -> FeatureTable:
    # Descriptions hold line breaks, and these files are small enough to be read unsplit.
    parts = read_source(spark, source, files, _needed(source, events), multiline=True)
    key, title = _key(source, events), getattr(source, "title", None)
    rows = union([select_features(part, source, key, title) for part in parts])
    frame = rows.where(F.col("id").isNotNull()).repartition(_partitions(spark, files), "id").distinct().persist()
    on_failure.callback(frame.unpersist)
    return check_features(section, source, frame)


def _report_rejected(events: DataFrame, rejected: int, accepted: int, source: Events, folder: UPath) -> None:
    rows = events.where(F.col("problem").isNotNull()).select("problem", "given_user", "given_item", "given_time")
    write_parquet(rows, folder)
    problem, user, item, time = rows.head(1)[0]
    share = rejected / (rejected + accepted)
    message = (
        f"{rejected:,} rows ({share:.1%}) cannot be used, such as user {user!r}, item {item!r}, time {time!r}: "
        f"{problem}. They are saved in {folder}. {REMEDIES.get(problem, LINE_BREAKS)}"
    ).strip()
    if share > source.max_rejected_share:
        raise InputError(f"{message} The job stops above events.max_rejected_share = {source.max_rejected_share}.")
    log.warning(message)
