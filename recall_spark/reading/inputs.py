"""Everything that the job reads, scanned once and fingerprinted by content."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from py4j.protocol import Py4JJavaError
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from upath import UPath

from recall_spark.cluster.tasks import partitions_for
from recall_spark.config.loading import fingerprint
from recall_spark.config.settings import Settings
from recall_spark.config.sources import Events, Features, Filtered, Items, Source
from recall_spark.errors import ConfigError, InputError, RecallError
from recall_spark.reading.events import GIVEN, select_events
from recall_spark.reading.exclusions import read_excluded
from recall_spark.reading.features import FeatureTable, check_features, select_features
from recall_spark.reading.files import SMALL_BYTES, Files, find_files
from recall_spark.reading.filters import describe_filters, describe_left_out
from recall_spark.reading.histories import group_histories, summarise
from recall_spark.reading.rejects import report_rejected
from recall_spark.reading.sources import Rows, describe, find_line_breaks, read_source, union
from recall_spark.reading.times import may_mix_kinds, mixes_kinds, reject_small_numbers
from recall_spark.storage import remove
from recall_spark.tables.manifests import LogSummary

log = logging.getLogger(__name__)

# On the low side, as for compressed files: too many partitions cost less than too few.
BYTES_PER_EVENT = 10
COMPACT_DATES = "Numbers are read as epoch times: for ones like 20270102, set events.time_format = 'yyyyMMdd'"

Frames = Mapping[str, DataFrame]
"""The caller's DataFrames, by the section whose rows they are."""
Origin = Files | DataFrame | None


@dataclass(frozen=True)
class Log:
    grouped: DataFrame
    summary: LogSummary
    excluded: Sequence[str] = ()
    """Items that train like any other, and are never recommended."""

    @property
    def histories(self) -> DataFrame:
        return self.grouped.where(F.isnotnull("user_id"))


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
            fingerprint(self.events.excluded),
            *(each.digest if each else None for each in others),
        ]

    def release(self) -> None:
        """Give the cached rows' memory back."""
        logs = (each.grouped for each in (self.events, self.impressions) if each)
        for frame in (*logs, *(table.frame for table in (self.users, self.items) if table)):
            frame.unpersist()


def find_inputs(settings: Settings, frames: Frames | None = None) -> dict[str, Files | None]:
    """Each source's files, or None for a Spark table or a DataFrame."""
    for section, source in settings.sources.items():
        if not (source.path or source.table or section in (frames or {})):
            raise ConfigError(f"{section}.path is required, unless the rows come from {section}.table or a DataFrame")
    read_excluded(settings)
    return {
        section: find_files(section, source, _needed(source, settings.events)) if source.path else None
        for section, source in settings.sources.items()
    }


def read_inputs(
    spark: SparkSession,
    settings: Settings,
    files: dict[str, Files | None],
    rejects: UPath,
    frames: Frames | None = None,
) -> Inputs:
    origins: dict[str, Origin] = {section: (frames or {}).get(section, found) for section, found in files.items()}
    remove(rejects)
    # What is cached is dropped on a failure too, or Spark would answer the corrected input with the old rows.
    with ExitStack() as on_failure, _explained():
        reading = _Reading(spark, settings, rejects, on_failure)
        users, items = (
            reading.features(section, table, origins[section]) if table else None
            for section, table in (("users", settings.users), ("items", settings.items))
        )
        events, impressions = (
            reading.log(section, source, origins[section]) if source and section in origins else None
            for section, source in (("events", settings.events), ("impressions", settings.impressions))
        )
        assert events
        inputs = Inputs(replace(events, excluded=read_excluded(settings)), impressions, users, items)
        on_failure.pop_all()
    return inputs


@dataclass(frozen=True)
class _Reading:
    spark: SparkSession
    settings: Settings
    rejects: UPath
    on_failure: ExitStack

    def log(self, section: str, source: Events, origin: Origin) -> Log:
        """A clean log is scanned once. Only a sign of trouble pays for a closer look."""
        parts = read_source(self.spark, section, source, origin, _needed(source, source))
        many_files = not isinstance(origin, Files) or len(origin.paths) > 1
        select = partial(select_events, events=source, period=self.settings.period, many_files=many_files)
        events = union([select(part) for part in parts])
        histories, found = self._group(events, origin)
        if (found.rejected or may_mix_kinds(found)) and isinstance(origin, Files) and origin.unchecked:
            checked = find_line_breaks(self.spark, section, source, origin)
            if checked.layouts != origin.layouts:
                histories.unpersist()
                return self.log(section, source, checked)
        is_mixed = may_mix_kinds(found) and not source.time_format and mixes_kinds(events)
        if is_mixed:
            histories.unpersist()
            histories, found = self._group(reject_small_numbers(events), origin)
        rejected = 0
        if found.rejected:
            rows = union([select(part.without_decoration()) for part in parts])
            rows = (reject_small_numbers(rows) if is_mixed else rows).select("problem", *GIVEN)
            rejected = report_rejected(section, source, rows, found.events, self.rejects / section)
        if not found.events:
            raise self._empty(section, source, parts[0])
        if source.filtered and len(parts) == 1 and isinstance(origin, Files) and origin.bytes < SMALL_BYTES:
            log.info("prepare: the filters of %s leave out %s", section, describe_left_out(parts[0], source))
        id_types = {"user_id_type": parts[0].id_type(source.user), "item_id_type": parts[0].id_type(source.item)}
        return Log(histories, LogSummary(**found.asDict() | {"rejected": rejected}, **id_types))

    def features(self, section: str, source: Features, origin: Origin) -> FeatureTable:
        if isinstance(origin, Files) and origin.unchecked:
            origin = find_line_breaks(self.spark, section, source, origin)
        parts = read_source(self.spark, section, source, origin, _needed(source, self.settings.events))
        key, title = _key(source, self.settings.events), getattr(source, "title", None)
        rows = union([select_features(section, part, source, key, title) for part in parts])
        accepted, rejected = rows.agg(F.count_if(F.isnull("problem")), F.count("problem")).collect()[0]
        if rejected:
            shown = rows.select("problem", "given_id", "title", F.to_json("features").alias("features"))
            report_rejected(section, source, shown, accepted, self.rejects / section)
        frame = rows.where(F.isnull("problem")).drop("problem", "given_id")
        frame = frame.repartition(self._partitions(origin), "id").distinct().persist()
        self.on_failure.callback(frame.unpersist)
        return check_features(section, source, frame)

    def _group(self, events: DataFrame, origin: Origin) -> tuple[DataFrame, Row]:
        histories = group_histories(events, self._partitions(origin)).persist(StorageLevel.DISK_ONLY)
        self.on_failure.callback(histories.unpersist)
        return histories, summarise(histories).collect()[0]

    def _partitions(self, origin: Origin) -> int:
        """Spark does not adapt the partitions of what it caches."""
        if isinstance(origin, Files):
            return partitions_for(self.spark, origin.bytes / BYTES_PER_EVENT)
        return int(str(self.spark.conf.get("spark.sql.shuffle.partitions")))

    def _empty(self, section: str, source: Events, rows: Rows) -> InputError:
        message = f"the input is empty: {describe(section, source)} has no events"
        if source.filtered:
            message += f" that pass {describe_filters(section, source)}"
            message += f", which leaves out {describe_left_out(rows, source)}"
        if self.settings.as_of:
            message += f" in the period before {self.settings.as_of}. {COMPACT_DATES}"
        return InputError(message)


@contextmanager
def _explained() -> Iterator[None]:
    """Spark's reason why it cannot read something, without the Java stack around it."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        lines = [line for line in str(error).splitlines() if line[:1].strip()]
        if reason := next((line for line in lines if "DATETIME_PATTERN" in line), None):
            raise ConfigError(f"time_format: {reason[:300]}") from error
        if reason := next((line for line in lines if "VALUE.CHARSET" in line), None):
            raise ConfigError(f"encoding: Spark lacks this one, so save the file as UTF-8. {reason[:300]}") from error
        if reason := next((line for line in lines if "FAILED_READ_FILE" in line), None):
            # Not an InputError: the storage may answer a second attempt.
            raise RecallError(f"{reason[reason.index('FAILED_READ_FILE') - 1 :][:400]} {lines[-1][:200]}") from error
        raise


def _key(table: Features, events: Events) -> str:
    return table.id or (events.item if isinstance(table, Items) else events.user)


def _needed(source: Source, events: Events) -> list[str]:
    if isinstance(source, Features):
        names = [_key(source, events), getattr(source, "title", None), *(source.declared or [])]
    else:
        assert isinstance(source, Events)
        names = [source.user, source.item, source.time, source.date_partition]
    return [name for name in names if name] + (source.filtered if isinstance(source, Filtered) else [])
