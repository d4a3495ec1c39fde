"""The scripts under deploy/, with stand-ins for Spark. deploy/checks holds the slow, real runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from recall_spark.cli.main import build_parser

PROJECT = Path(__file__).parents[2]
DEPLOY = PROJECT / "deploy"
CLUSTERS = {
    "standalone": {"SPARK_MASTER": "spark://127.0.0.1:7077"},
    "yarn": {"HADOOP_CONF_DIR": "conf"},
    "kubernetes": {"SPARK_MASTER": "k8s://https://127.0.0.1:6443", "IMAGE": "image"},
}


def run(*command: object, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=60)


def write_script(path: Path, body: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def spark_settings(words: list[str]) -> dict[str, str]:
    return dict(words[place + 1].split("=", 1) for place, word in enumerate(words) if word == "--conf")


@pytest.fixture
def submit(tmp_path):
    """Runs an example against a spark-submit that prints its arguments and exits as a refused model does."""
    write_script(tmp_path / "bin/spark-submit", "printf '%s\\n' \"$@\"; exit 3")
    archive = tmp_path / "environment.tar.gz"
    archive.touch()

    def call(cluster, *arguments, **variables):
        site = {"SPARK_HOME": str(tmp_path), "ARCHIVE": str(archive)} | CLUSTERS[cluster] | variables
        return run(DEPLOY / f"submit/{cluster}.sh", *arguments, **site)

    return call


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_the_job_gets_its_arguments_and_the_caller_its_exit_code(submit, cluster):
    done = submit(cluster, "my shop.toml", "--as-of", "2024-03-01", "--set", "output=a b")
    words = done.stdout.splitlines()
    options = build_parser().parse_args(["run", *words[-5:]])
    assert words[-6].endswith("/jobs/nightly.py")
    assert (options.config, options.as_of, options.set) == ("my shop.toml", "2024-03-01", ["output=a b"])
    assert spark_settings(words)["spark.dynamicAllocation.enabled"] == "false"
    assert done.returncode == 3


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_a_site_overrides_the_sizes_and_the_job(submit, cluster):
    done = submit(cluster, "shop.toml", JOB="doctor", SPARK_OPTIONS="--conf spark.executor.memory=9g")
    words = done.stdout.splitlines()
    assert spark_settings(words)["spark.executor.memory"] == "9g"
    assert words[-2].endswith("/jobs/doctor.py")


def test_a_driver_on_yarn_gets_the_configuration_and_the_packed_python(submit):
    words = submit("yarn", "conf/shop.toml", DEPLOY_MODE="cluster").stdout.splitlines()
    assert (words[words.index("--files") + 1], words[-1]) == ("conf/shop.toml", "shop.toml")
    assert "spark.pyspark.driver.python" not in spark_settings(words)


@pytest.mark.parametrize(
    ("cluster", "variable", "value"),
    [
        ("standalone", "SPARK_MASTER", ""),
        ("standalone", "ARCHIVE", "absent.tar.gz"),
        ("yarn", "HADOOP_CONF_DIR", ""),
        ("yarn", "DEPLOY_MODE", "both"),
        ("kubernetes", "IMAGE", ""),
    ],
)
def test_a_bad_variable_is_named_and_not_worth_a_retry(submit, cluster, variable, value):
    done = submit(cluster, "shop.toml", **{variable: value})
    assert (done.returncode, done.stdout) == (2, "")
    assert variable in done.stderr


def test_the_image_has_the_tested_spark():
    version = re.search(r"^pyspark==(.+)$", (PROJECT / "constraints.txt").read_text(), re.MULTILINE)[1]
    assert f"apache/spark:{version}-" in (DEPLOY / "kubernetes/Dockerfile").read_text()
    assert f'sparkVersion: "{version}"' in (DEPLOY / "kubernetes/nightly.yaml").read_text()


def test_a_failed_start_leaves_no_master(tmp_path):
    write_script(
        tmp_path / "pyspark/bin/spark-class",
        f'case $1 in *Master) echo $$ >"{tmp_path}/pid"; echo spark://127.0.0.1:1; sleep 30;; *) echo no room;; esac',
    )
    (tmp_path / "pyspark/__init__.py").touch()
    done = run(DEPLOY / "standalone.sh", "start", tmp_path / "state", PYTHON=sys.executable, PYTHONPATH=str(tmp_path))
    assert (done.returncode, done.stdout) == (1, "")
    assert "no room" in done.stderr
    assert run("ps", "-o", "stat=", "-p", (tmp_path / "pid").read_text().strip()).stdout.strip()[:1] in ("", "Z")


def test_stop_spares_a_process_that_reuses_a_recorded_pid(tmp_path):
    with subprocess.Popen(["sleep", "30"], start_new_session=True) as bystander:
        (tmp_path / "master.pid").write_text(str(bystander.pid))
        done = run(DEPLOY / "standalone.sh", "stop", tmp_path)
        is_alive = bystander.poll() is None
        bystander.kill()
    assert done.returncode == 0 and is_alive
