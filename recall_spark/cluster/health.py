"""Checks that a cluster can run the job. Each failure names its remedy."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyspark.sql import SparkSession
from upath import UPath

import recall_spark
from recall_spark.cluster.session import is_local
from recall_spark.storage import is_local as is_local_path

EXECUTOR_WAIT_SECONDS = 120
PACKAGES = ("annoy", "numpy", "pandas", "petastorm", "pyarrow", "pydantic", "safetensors", "torch", "universal-pathlib")
PACKING = "ship the driver's environment with --archives (deploy/pack-environment.sh) and set PYSPARK_PYTHON"
ANNOY_TRIAL = (
    "import annoy; index = annoy.AnnoyIndex(64, 'angular')\n"
    "for n in range(500): index.add_item(n, [(n * k) % 17 - 8 for k in range(1, 65)])\n"
    "index.build(2); assert index.get_nns_by_item(1, 5)"
)


class Finding(NamedTuple):
    check: str
    ok: bool
    detail: str


def check_java() -> Finding:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    major = re.search(r'version "(\d+)', said)
    if major and int(major[1]) >= 17:
        return Finding("Java", True, f"version {major[1]}")
    return Finding("Java", False, "install Java 17 or later, and put it on PATH or in JAVA_HOME")


def check_scheduling(spark: SparkSession, workers: int) -> Iterator[Finding]:
    if str(spark.conf.get("spark.dynamicAllocation.enabled", "false")).lower() == "true":
        remedy = "barrier tasks refuse it: submit with --conf spark.dynamicAllocation.enabled=false"
        yield Finding("dynamic allocation", False, remedy)
        return
    yield Finding("dynamic allocation", True, "off")
    slots = count_slots(spark, workers)
    remedy = f"{slots}, and train.workers = {workers}: add executor cores, or lower spark.task.cpus or train.workers"
    yield Finding("barrier slots", slots >= workers, str(slots) if slots >= workers else remedy)


def check_executors(spark: SparkSession, paths: list[UPath]) -> Iterator[Finding]:
    """`paths` exist on the driver, and executors must see them too."""
    packages, annoy_trial, uris = PACKAGES, ANNOY_TRIAL, [str(path) for path in paths]

    # Defined here so that it travels whole, to an executor that may not have this package.
    def probe(_: object) -> Iterator[dict[str, Any]]:
        found: dict[str, Any] = {"host": os.uname().nodename, "versions": {}, "unseen": {}}
        try:
            found["versions"]["recall-spark"] = importlib.import_module("recall_spark").__version__
            found["versions"] |= {
                name: importlib.import_module("importlib.metadata").version(name) for name in packages
            }
            locate = importlib.import_module("recall_spark.storage").locate
        except ImportError as error:
            yield found | {"missing": str(error)}
            return
        # In a process of its own, since an unknown instruction kills it.
        found["annoy"] = subprocess.run([sys.executable, "-c", annoy_trial], capture_output=True).returncode
        for uri in uris:
            try:
                if not locate(uri).exists():
                    found["unseen"][uri] = "not found"
            except Exception as error:
                found["unseen"][uri] = str(error)
        yield found

    tasks = spark.sparkContext.defaultParallelism
    try:
        probes = spark.sparkContext.parallelize(range(tasks), tasks).mapPartitions(probe).collect()
    except Exception as error:
        cause = re.search(r"PYTHON_VERSION_MISMATCH.*|Cannot run program.*|\w+Error: .*", str(error))
        yield Finding("executors' packages", False, f"Python failed ({cause[0] if cause else error}): {PACKING}")
        return
    yield _packages(probes)
    if any("missing" in found for found in probes):
        return
    crashed = sorted({found["host"] for found in probes if found["annoy"]})
    remedy = f"fails on {', '.join(crashed)}: build it without -march=native, as deploy/pack-environment.sh does"
    yield Finding("Annoy on executors", not crashed, remedy if crashed else "runs")
    yield _visibility(probes, paths)


def count_slots(spark: SparkSession, wanted: int = 1) -> int:
    """Tasks that can run at once. Executors join a while after the session starts, so wait for `wanted`."""
    context: Any = spark.sparkContext._jsc
    profile = context.sc().resourceProfileManager().defaultResourceProfile()
    deadline = time.monotonic() + (0 if is_local(spark) else EXECUTOR_WAIT_SECONDS)
    while (slots := context.sc().maxNumConcurrentTasks(profile)) < wanted and time.monotonic() < deadline:
        time.sleep(0.5)
    return slots


def _packages(probes: list[dict[str, Any]]) -> Finding:
    own = {"recall-spark": recall_spark.__version__} | {name: importlib.metadata.version(name) for name in PACKAGES}
    for found in probes:
        if "missing" in found:
            return Finding("executors' packages", False, f"on {found['host']}, {found['missing']}: {PACKING}")
        for name, version in found["versions"].items():
            # A CPU build on the driver may meet a CUDA build of the same release.
            if version.partition("+")[0] != own[name].partition("+")[0]:
                detail = f"{found['host']} has {name} {version}, and the driver {own[name]}: {PACKING}"
                return Finding("executors' packages", False, detail)
    return Finding("executors' packages", True, f"as the driver's, on {len({found['host'] for found in probes})} hosts")


def _visibility(probes: list[dict[str, Any]], paths: list[UPath]) -> Finding:
    for found, path in ((found, path) for found in probes for path in paths if str(path) in found["unseen"]):
        remedy = (
            "a local path must be one shared mount on every host: use a URI such as s3a:// or hdfs://"
            if is_local_path(path)
            else "give the executors' Python the storage's package and credentials"
        )
        return Finding(
            "storage from executors",
            False,
            f"{found['host']} cannot see {path} ({found['unseen'][str(path)]}); {remedy}",
        )
    return Finding("storage from executors", True, "they see the input and the output")
