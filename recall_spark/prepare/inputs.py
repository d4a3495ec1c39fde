"""Everything that the job reads, scanned once and fingerprinted by content."""

import logging
from dataclasses import dataclass

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.cluster.tasks import partitions_for, write_parquet
from recall_spark.config.settings import Events, Features, Items, Settings, Source
from recall_spark.errors import InputError
from recall_spark.prepare.events import group_histories, select_events, summarise
from recall_spark.prepare.features import FeatureTable, check_features, select_features
from recall_spark.prepare.files import Files, find_files
from recall_spark.prepare.sources import read_source, union
from recall_spark.tables.manifests import LogSummary

log = logging.getLogger(__name__)

# On the low side, as for compressed files: too many partitions cost less than too few.
BYTES_PER_EVENT = 10
REMEDIES = {
    "no usable time": "For dates that do not start with the year, set events.time_format, as in 'dd/MM/yyyy'.",
    "wrong encoding": "Set events.encoding.",
}


@dataclass(frozen=True)
class Inputs:
    histories: DataFrame
    log: LogSummary
    users: FeatureTable | None
    items: FeatureTable | None

    @property
    def digest(self) -> list[str | None]:
        tables = [table.digest if table else None for table in (self.users, self.items)]
        return [self.log.digest, self.log.user_id_type, self.log.item_id_type, *tables]

    def release(self) -> None:
        for frame in (self.histories, *(table.frame for table in (self.users, self.items) if table)):
            frame.unpersist()


def find_inputs(settings: Settings) -> dict[str, Files | None]:
    """Each source's files, or None for a Spark table."""
    sources: dict[str, Source | None] = {"events": settings.events, "users": settings.users, "items": settings.items}
    return {
        section: find_files(section, source, _needed(source, settings.events)) if source.path else None
        for section, source in sources.items()
        if source
    }


def read_inputs(spark: SparkSession, settings: Settings, files: dict[str, Files | None], rejects: UPath) -> Inputs:
    source, event_files = settings.events, files["events"]
    parts = read_source(spark, source, event_files, _needed(source, source))
    users, items = (
        _read_features(spark, section, table, source, files[section]) if table else None
        for section, table in (("users", settings.users), ("items", settings.items))
    )
    many_files = event_files is None or len(event_files.paths) > 1
    events = union([select_events(part, settings, many_files) for part in parts])
    partitions = (
        partitions_for(spark, event_files.bytes / BYTES_PER_EVENT)
        if event_files
        else int(str(spark.conf.get("spark.sql.shuffle.partitions")))
    )
    histories = group_histories(events, partitions).persist(StorageLevel.DISK_ONLY)
    try:
        found = summarise(histories).collect()[0]
        if found.rejected:
            _report_rejected(events, found.rejected, found.events, source, rejects)
        if not found.events:
            period = f" in the period before {settings.as_of}" if settings.as_of else ""
            raise InputError(f"the input is empty: {source.path or source.table} has no events{period}")
    except BaseException:
        histories.unpersist()
        raise
    id_types = {"user_id_type": parts[0].id_type(source.user), "item_id_type": parts[0].id_type(source.item)}
    return Inputs(histories, LogSummary(**found.asDict(), **id_types), users, items)


def _key(table: Features, events: Events) -> str:
    return table.id or (events.item if isinstance(table, Items) else events.user)


def _needed(source: Source, events: Events) -> list[str]:
    if isinstance(source, Features):
        names = [_key(source, events), getattr(source, "title", None), *(source.declared or [])]
    else:
        names = [events.user, events.item, events.time, events.date_partition]
    return [name for name in names if name]


def _read_features(
    spark: SparkSession, section: str, source: Features, events: Events, files: Files | None
) -> FeatureTable:
    # Descriptions hold line breaks, and these files are small enough to be read unsplit.
    parts = read_source(spark, source, files, _needed(source, events), multiline=True)
    key, title = _key(source, events), getattr(source, "title", None)
    return check_features(section, source, [select_features(part, source, key, title) for part in parts])


def _report_rejected(events: DataFrame, rejected: int, accepted: int, source: Events, folder: UPath) -> None:
    rows = events.where(F.col("problem").isNotNull()).select("problem", "given_user", "given_item", "given_time")
    write_parquet(rows, folder)
    problem, user, item, time = rows.head(1)[0]
    share = rejected / (rejected + accepted)
    message = (
        f"{rejected:,} rows ({share:.1%}) cannot be used, such as user {user!r}, item {item!r}, time {time!r}: "
        f"{problem}. They are saved in {folder}. {REMEDIES.get(problem, '')}"
    ).strip()
    if share > source.max_rejected_share:
        raise InputError(f"{message} The job stops above events.max_rejected_share = {source.max_rejected_share}.")
    log.warning(message)
