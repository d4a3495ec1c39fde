"""spark-submit against a standalone master with two workers and a real MLflow server."""

import json
import subprocess

import pytest

from benchmarks.cluster import Cluster
from recall_spark.cluster.health import check_executors, check_scheduling
from recall_spark.storage import locate


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def test_two_nights_are_replayed(cluster, shop):
    settings = [f"output={cluster.folder}/out", "train.workers=2", "train.epochs=3"]
    nights = [
        subprocess.run(cluster.submit(shop, date, *settings), **cluster.captured)
        for date in ("2024-02-10", "2024-02-11")
    ]
    assert [night.returncode for night in nights] == [0, 0], nights[0].stderr[-3000:] + nights[1].stderr[-3000:]
    results = [json.loads(night.stdout) for night in nights]
    assert [(each["model_version"], each["promoted"], each["warm_start"]) for each in results] == [
        (1, True, False),
        (2, True, True),
    ]
    assert cluster.champion("out") == 2

    said = "".join(night.stdout + night.stderr for night in nights).encode()
    stored = b"".join(
        path.read_bytes() for path in (*cluster.folder.glob("out/**/*.json"), cluster.folder / "mlflow.db")
    )
    assert cluster.password in cluster.tracking_uri
    assert cluster.password.encode() not in said + stored


def test_too_few_slots_are_named_with_their_remedy(spark):
    assert [(found.ok, "train.workers" in found.detail) for found in check_scheduling(spark, 3)] == [
        (True, False),
        (False, True),
    ]


def test_a_path_that_executors_cannot_see_is_named(spark, tmp_path):
    findings = list(check_executors(spark, [locate(str(tmp_path / "only on the driver"))]))
    assert [found.ok for found in findings] == [True, True, False]
    assert "shared mount" in findings[2].detail
