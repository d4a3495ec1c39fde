"""Gives the YARN and Kubernetes commands to spark-submit's own parser, and submits nothing. Needs pyspark."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark import SparkContext

SUBMIT = Path(__file__).resolve().parents[1] / "submit"
EXAMPLES = [
    ("yarn", "client", {}),
    ("yarn", "cluster", {"DEPLOY_MODE": "cluster"}),
    ("kubernetes", "cluster", {"SPARK_MASTER": "k8s://https://127.0.0.1:6443", "IMAGE": "image", "S3_SECRET": "s3"}),
]

with TemporaryDirectory() as folder:
    os.environ.update(HADOOP_CONF_DIR=folder, SPARK_LOCAL_IP="127.0.0.1")
    SparkContext._ensure_initialized()
    jvm = SparkContext._jvm
    recorder = Path(folder, "bin/spark-submit")
    recorder.parent.mkdir()
    recorder.write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\n")
    recorder.chmod(0o755)
    site = {"SPARK_HOME": folder, "ARCHIVE": str(recorder), "SPARK_OPTIONS": "--conf spark.executor.memory=9g"}

    for name, mode, variables in EXAMPLES:
        command = [SUBMIT / f"{name}.sh", "shop.toml", "--as-of", "2024-03-01"]
        words = subprocess.check_output(command, env=os.environ | site | variables, text=True).splitlines()
        parsed = jvm.org.apache.spark.deploy.SparkSubmitArguments(
            jvm.PythonUtils.toSeq(words), jvm.PythonUtils.toScalaMap({"HADOOP_CONF_DIR": folder})
        )
        assert parsed.isPython() and parsed.primaryResource().endswith("/jobs/nightly.py")
        assert (parsed.deployMode(), parsed.executorMemory()) == (mode, "9g")
        assert parsed.childArgs().mkString(" ") == "shop.toml --as-of 2024-03-01"
        print(f"{name} in {mode} mode passed.")
