"""Everything that a job needs, checked without doing the job."""

import uuid
from collections.abc import Iterator

from pyspark.sql import SparkSession
from upath import UPath

from recall_spark.cluster.health import Finding, check_executors, check_java, check_scheduling
from recall_spark.cluster.session import is_submitted, spark_session
from recall_spark.cluster.tasks import literal_uri
from recall_spark.config.settings import Settings
from recall_spark.errors import RecallError, redact
from recall_spark.reading.files import Files
from recall_spark.reading.inputs import find_inputs
from recall_spark.storage import locate, remove, write_atomically


def diagnose(settings: Settings) -> Iterator[Finding]:
    from recall_spark.publishing.registry import Registry

    files: dict[str, Files | None] = {}
    try:
        files = find_inputs(settings)
        yield Finding("input", True, "the files and columns are there")
    except RecallError as error:
        yield Finding("input", False, str(error))
    marker = locate(settings.output) / "locks" / f"{uuid.uuid4().hex}.probe"
    try:
        write_atomically(marker, b"probe")
    except OSError as error:
        yield Finding("output", False, redact(f"cannot write there ({error}): check the path and its permissions"))
        return
    try:
        yield Finding("output", True, "writable")
        try:
            yield Finding("MLflow", True, Registry(settings).uri)
        except RecallError as error:
            yield Finding("MLflow", False, f"{error}. Start the server, or check mlflow.tracking_uri")
        java = Finding("Java", True, "spark-submit's own") if is_submitted() else check_java()
        yield java
        if java.ok:
            with spark_session(settings) as spark:
                yield from check_cluster(spark, settings, marker, files)
    finally:
        remove(marker)


def check_cluster(
    spark: SparkSession, settings: Settings, marker: UPath, files: dict[str, Files | None]
) -> Iterator[Finding]:
    """`marker` is a file that the driver has just written under the output."""
    scheduling = list(check_scheduling(spark, settings.train.workers))
    yield from scheduling
    # Without slots the probes would wait for ever.
    if all(finding.ok for finding in scheduling):
        paths = [marker, *(found.paths[0] for found in files.values() if found)]
        yield from check_executors(spark, paths)
        yield _check_connectors(spark, paths)


def _check_connectors(spark: SparkSession, paths: list[UPath]) -> Finding:
    for path in paths:
        try:
            spark.read.text(literal_uri(path))
        except Exception as error:
            remedy = "add the storage's Hadoop connector, such as hadoop-aws for s3a://, and its credentials"
            cause = " ".join(str(error).splitlines()[:2])
            return Finding("storage from Spark", False, redact(f"cannot open {path} ({cause}): {remedy}"))
    return Finding("storage from Spark", True, "it opens the input and the output")
