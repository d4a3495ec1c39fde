"""The Spark session: the caller's or spark-submit's where there is one, otherwise a quiet local one."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from urllib.parse import unquote

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from recall_spark.config.settings import Settings
from recall_spark.errors import RecallError

LOOPBACK = "127.0.0.1"
SMALL_INPUT_BYTES = 64 << 20
# A short job ends before the optimising compiler has paid for the core that it occupies.
SHORT_JOB_JAVA = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xms400m"
# In a longer one it pays only on the loops over rows, which pass these counts at once.
LONG_JOB_JAVA = (
    "-XX:+UseParallelGC -XX:Tier4InvocationThreshold=100000 -XX:Tier4MinInvocationThreshold=20000 "
    "-XX:Tier4CompileThreshold=200000 -XX:Tier4BackEdgeThreshold=300000"
)
# Results depend on these, so they hold while the job runs, whoever made the session.
SQL_SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.caseSensitive": "false",
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.legacy.javaCharsets": "true",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.sources.partitionOverwriteMode": "static",
}

warnings.filterwarnings("ignore", message=r".*[Pp]andas.*3\.0", module="pyspark.*")


def is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def is_local(spark: SparkSession) -> bool:
    return _is_local_master(str(spark.sparkContext.master))


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shipped_files() -> dict[str, str]:
    """The URI of each file given to spark-submit with --files, by the name that the job knows it by."""
    SparkContext._ensure_initialized()
    conf = SparkConf()
    uris = [uri for key in ("spark.files", "spark.yarn.dist.files") for uri in (conf.get(key) or "").split(",") if uri]
    parts = (map(unquote, uri.partition("#")) for uri in uris)
    return {alias or uri.rpartition("/")[2]: uri for uri, _, alias in parts}


def log_file() -> Path:
    """Where a session started by this process keeps Spark's own output, which stays only after a failure."""
    return Path(gettempdir(), f"recall-spark-{os.getpid()}.log")


@contextmanager
def spark_session(
    settings: Settings, input_bytes: int | None = None, spark: SparkSession | None = None
) -> Iterator[SparkSession]:
    """A session with the job's SQL settings. One that was already running is left as it was found."""
    # A session is active only in the thread that made it.
    spark = spark or SparkSession.getActiveSession() or SparkSession._instantiatedSession
    started = spark is None
    spark = spark or start_session(settings, input_bytes)
    before = {key: spark.conf.get(key, None) for key in SQL_SETTINGS}
    for key, value in SQL_SETTINGS.items():
        spark.conf.set(key, value)
    try:
        yield spark
        if started:
            log_file().unlink(missing_ok=True)
    finally:
        if started:
            spark.stop()
        else:
            for key, previous in before.items():
                if previous is None:
                    spark.conf.unset(key)
                else:
                    spark.conf.set(key, previous)


def start_session(settings: Settings, input_bytes: int | None = None) -> SparkSession:
    chosen = {
        f"spark.{key.removeprefix('spark.')}": str(value).lower() if isinstance(value, bool) else value
        for key, value in settings.spark.items()
    }
    if is_submitted():
        SparkContext._ensure_initialized()
        chosen |= dict(SparkConf().getAll())
        return _create(settings, chosen, input_bytes)
    if os.environ.get("LC_ALL") in ("C", "POSIX"):
        os.environ["LC_ALL"] = "C.UTF-8"  # Or Java finds no file with an accent in its path.
    master = f"local[{max(local_cores(), settings.train.workers)}]"
    is_small = input_bytes is not None and input_bytes < SMALL_INPUT_BYTES
    launch = {
        "spark.master": master,
        "spark.driver.memory": "1500m" if is_small else "4g",
        "spark.driver.defaultJavaOptions": SHORT_JOB_JAVA if is_small else LONG_JOB_JAVA,
    }
    try:
        with _children_write_to(log_file()):
            return _create(settings, launch | chosen, input_bytes)
    except PySparkRuntimeError as error:
        said = log_file().read_text(errors="replace").strip()[-300:]
        raise RecallError(f"Spark did not start; it needs Java 17 or later on PATH or in JAVA_HOME. {said}") from error


def _create(settings: Settings, chosen: Mapping[str, Any], input_bytes: int | None) -> SparkSession:
    defaults: dict[str, Any] = {"spark.app.name": "recall-spark", "spark.ui.showConsoleProgress": "false"}
    defaults["spark.log.level"] = "ERROR" if _is_local_master(chosen["spark.master"]) else "WARN"
    # Under any other limit, Spark measures the whole batch after each row. The limit on rows still holds.
    defaults["spark.sql.execution.arrow.maxBytesPerBatch"] = 2**31 - 1
    # Left alone, glibc hands each step's large tensors back to the system, and faults them in again.
    defaults["spark.executorEnv.MALLOC_TRIM_THRESHOLD_"] = 256 << 20
    defaults["spark.executorEnv.MALLOC_MMAP_THRESHOLD_"] = 30 << 20
    if _is_local_master(chosen["spark.master"]):
        os.environ["PYSPARK_PYTHON"] = sys.executable
        os.environ.setdefault("SPARK_LOCAL_IP", LOOPBACK)
        defaults |= {
            "spark.driver.host": LOOPBACK,
            "spark.driver.bindAddress": LOOPBACK,
            "spark.ui.enabled": "false",
        }
        if input_bytes is not None:
            # Spark's 200 would cost a small job more in tasks than in work.
            defaults["spark.sql.shuffle.partitions"] = local_cores() + 4 * (input_bytes // SMALL_INPUT_BYTES)
    builder = SparkSession.builder.config(map=defaults | dict(chosen))
    if any(source.table for source in settings.sources.values()):
        builder = builder if "spark.sql.catalogImplementation" in chosen else builder.enableHiveSupport()
    return builder.getOrCreate()


def _is_local_master(master: str) -> bool:
    return master == "local" or master.startswith("local[")


@contextmanager
def _children_write_to(path: Path) -> Iterator[None]:
    """The JVM inherits this process's output streams, so point those at a file while it starts."""
    sys.stdout.flush()
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600), "ab") as log:
        try:
            for stream in saved:
                os.dup2(log.fileno(), stream)
            yield
        finally:
            for stream, original in saved.items():
                os.dup2(original, stream)
                os.close(original)
