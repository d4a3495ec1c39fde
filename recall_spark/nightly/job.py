"""One request's place in the output folder, and the services that it opens only when a stage needs them."""

import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, SparkSession

import recall_spark
from recall_spark.cluster.health import check_scheduling
from recall_spark.cluster.session import is_local, spark_session
from recall_spark.config.loading import fingerprint, public_settings, without_origins
from recall_spark.config.methods import own_source
from recall_spark.config.settings import Settings
from recall_spark.errors import ConfigError, RecallError
from recall_spark.nightly.checks import check_log
from recall_spark.nightly.doctor import check_cluster
from recall_spark.nightly.lease import Lease
from recall_spark.nightly.records import Current, Purpose, Request
from recall_spark.nightly.retention import clear_run
from recall_spark.nightly.workspace import Champion, Workspace
from recall_spark.reading.exclusions import read_excluded
from recall_spark.reading.inputs import Frames, Inputs, find_inputs, read_inputs
from recall_spark.storage import locate
from recall_spark.tables.layout import DatasetFolder, RunFolder

if TYPE_CHECKING:
    from recall_spark.publishing.registry import Registry

# These change how a run is carried out, and nothing in its result.
OPERATIONAL = ("output", "checks.", "mlflow.", "lock.", "retention.", "export.", "train.timeout_seconds")


@contextmanager
def open_job(settings: Settings, purpose: Purpose = "train", /, **frames: DataFrame | None) -> Iterator["Job"]:
    """A DataFrame takes the place of the files or table of the section that it is named after."""
    given = {section: frame for section, frame in frames.items() if frame is not None}
    for section, frame in given.items():
        if not isinstance(frame, DataFrame):
            raise ConfigError(f"{section} must be a Spark DataFrame: spark.createDataFrame converts one from pandas")
    with ExitStack() as resources:
        yield Job(without_origins(settings, given), resources, given, purpose)


class Job:
    def __init__(self, settings: Settings, resources: ExitStack, frames: Frames, purpose: Purpose) -> None:
        self.purpose = purpose
        self.settings, self._resources, self._frames = settings, resources, frames
        self.workspace = Workspace(locate(settings.output))
        self.files = find_inputs(settings, frames)
        self.lease = resources.enter_context(Lease(self.workspace.locks, settings.lock))
        self._lap_began = time.monotonic()
        # The input may have changed during a wait for the lease.
        self.files = find_inputs(settings, frames) if self.lease.has_waited else self.files
        # MLflow takes seconds to import and open, and so does Spark: let them overlap.
        self._registry = resources.enter_context(ThreadPoolExecutor(1)).submit(_open_registry, settings)

    def lap(self) -> float:
        """Seconds since the last stage ended."""
        began, self._lap_began = self._lap_began, time.monotonic()
        return self._lap_began - began

    @property
    def registry(self) -> "Registry":
        return self._registry.result()

    @cached_property
    def spark(self) -> SparkSession:
        events = self.files["events"]
        own = next((frame.sparkSession for frame in self._frames.values()), None)
        spark = self._resources.enter_context(spark_session(self.settings, events.bytes if events else None, own))
        if is_local(spark):
            findings = check_scheduling(spark, self.settings.train.workers)
        else:
            findings = check_cluster(spark, self.settings, self.lease.claim, self.files)
        if failures := [f"{finding.check}: {finding.detail}" for finding in findings if not finding.ok]:
            raise RecallError("; ".join(failures))
        return spark

    @cached_property
    def inputs(self) -> Inputs:
        spark = self.spark
        if self._registry.done():
            self._registry.result()  # A failure should not wait for the input to be read.
        inputs = read_inputs(spark, self.settings, self.files, self.workspace.rejected, self._frames)
        self._resources.callback(inputs.release)
        return inputs

    @cached_property
    def champion(self) -> Champion | None:
        """The champion as last trained. Nothing builds on what `warm` adds, so that cannot leak or hide events."""
        served = self.served
        if served is None or served.request.purpose == "train":
            return served
        parent = Request.find(self.workspace.run(str(served.request.parent)).root)
        version = self.registry.find(parent.token) if parent else None
        if version is None:
            raise RecallError(f"the version that version {served.version.number} added items to is gone: use rollback")
        return self.workspace.champion(version)

    @cached_property
    def served(self) -> Champion | None:
        current = Current.find(self.workspace.root)
        if current and not self.registry.find(current.token):
            raise ConfigError(
                f"this output's champion, version {current.model_version} of {current.model_name!r}, is not under "
                f"{self.registry.model!r} at {self.registry.uri}. Check mlflow.tracking_uri, MLFLOW_TRACKING_URI and "
                f"mlflow.model; to start afresh, use another output or delete {self.workspace.root / Current.filename}"
            )
        version = self.registry.champion()
        champion = self.workspace.champion(version) if version else None
        if champion:
            # A job may have died between the two, or somebody may have moved the alias in MLflow.
            self.workspace.point_to(champion)
        return champion

    @cached_property
    def name(self) -> str:
        """The same events, features and settings always give the same name, and nothing else does."""
        for name, request in self.workspace.requests().items():
            if self._stamp and request.stamp == self._stamp and self.registry.find(request.token):
                return name
        return f"{self.settings.as_of or 'all'}-{fingerprint(self._settings_key, self.inputs.digest)}"

    @cached_property
    def run(self) -> RunFolder:
        return self.workspace.run(self.name)

    @cached_property
    def request(self) -> Request:
        """The earlier attempt's request where its work still stands, or else a fresh one."""
        earlier, champion = Request.find(self.run.root), self.champion
        parent = champion.version.folder if champion else None
        if earlier and self.registry.find(earlier.token):
            return earlier
        check_log(self.settings, self.inputs.log, champion)
        if earlier and earlier.parent == parent:
            return earlier
        self.lease.confirm()
        clear_run(self.run.root)
        return Request(
            token=uuid.uuid4().hex,
            created=datetime.now(UTC),
            as_of=self.settings.as_of,
            settings=public_settings(self.settings),
            model=self.settings.model,
            stamp=self._stamp,
            parent=parent,
            dataset=self.dataset_name,
            purpose=self.purpose,
        ).write(self.run.root)

    @property
    def dataset_name(self) -> str:
        settings, lineage = self.settings, self.champion.request.dataset if self.champion else None
        tables = [table and table.model_dump(exclude={"path", "table"}) for table in (settings.users, settings.items)]
        return fingerprint(recall_spark.__version__, self.inputs.digest, settings.split, tables, lineage)

    @cached_property
    def data(self) -> DatasetFolder:
        return self.workspace.dataset(self.request.dataset)

    @cached_property
    def _settings_key(self) -> str:
        settings = {
            key: value for key, value in public_settings(self.settings).items() if not key.startswith(OPERATIONAL)
        }
        samplers = [own_source(name) for name in self.settings.negatives.methods]
        # The same items, added to another model, are another result.
        extended = self.champion.version.folder if self.purpose == "warm" and self.champion else None
        return fingerprint(recall_spark.__version__, settings, samplers, extended)

    @cached_property
    def _stamp(self) -> str | None:
        """None where a Spark table or a DataFrame is read, since only its content shows whether it has changed."""
        stamps = [files.stamp for files in self.files.values() if files]
        if len(stamps) < len(self.files):
            return None
        return fingerprint(self._settings_key, stamps, read_excluded(self.settings))


def _open_registry(settings: Settings) -> "Registry":
    from recall_spark.publishing.registry import Registry

    return Registry(settings)
