import json
import os

import mlflow
import pandas as pd
import pytest

from recall_spark.cli.main import main
from tests.support import ROOT


def test_the_result_describes_the_input_and_beats_most_popular(job, clicks):
    assert job["counts"] == {
        "events": len(clicks),
        "users": clicks.user_id.nunique(),
        "items": clicks.item_id.nunique(),
    }
    assert (job["model_version"], job["promoted"]) == (1, True)
    assert job["seconds"]["total"] > job["seconds"]["prepare"] + job["seconds"]["train"] > 0
    metrics = job["metrics"]
    assert metrics["hit_at_100"] > metrics["popular_hit_at_100"] + 0.1
    assert metrics["annoy_hit_at_100"] == pytest.approx(metrics["hit_at_100"], abs=0.05)
    assert {"unfiltered_hit_at_10", "mrr_at_50", "coverage_at_100", "popular_ndcg_at_10"} <= metrics.keys()
    assert len(pd.read_parquet(job["tables"]["listwise"])) > len(clicks) / 2


def test_every_user_gets_k_distinct_unseen_items_best_first(job, clicks):
    lists = pd.read_parquet(job["recommendations"]).sort_values(["user_id", "rank"])
    assert list(lists.columns) == ["user_id", "item_id", "score", "rank"]
    assert lists["rank"].tolist() == list(range(1, 101)) * clicks.user_id.nunique()
    assert not lists.duplicated(["user_id", "item_id"]).any()
    assert lists.merge(clicks).empty
    assert lists.groupby("user_id").score.is_monotonic_decreasing.all()


def test_mlflow_holds_one_run_with_settings_curves_metrics_and_times(job):
    client = mlflow.MlflowClient(job["tracking_uri"])
    (run,) = client.search_runs([client.get_experiment_by_name("out").experiment_id])
    assert (run.info.status, run.data.params["train.workers"]) == ("FINISHED", "2")
    assert run.data.metrics["hit_at_10"] == job["metrics"]["hit_at_10"]
    assert run.data.metrics["train_seconds"] == job["seconds"]["train"]
    assert len(client.get_metric_history(run.info.run_id, "validation_hit_at_100")) == 4


def test_a_missing_file_is_one_line(shop, capsys):
    assert main(["run", shop, "--set", "events.path=absent.csv"]) == 2
    assert capsys.readouterr().err == f"error: events.path: no file with any content at {os.getcwd()}/absent.csv\n"


def test_movielens_100k(spark, real_data, tmp_path, capsys):
    folder = real_data("ml-100k")
    files = {"events": "u.data", "users": "u.user", "items": "u.item"}
    settings = [f"output={tmp_path}", "train.epochs=4", *(f"{key}.path={folder / name}" for key, name in files.items())]
    assert main(["run", str(ROOT / "conf/movielens-100k.toml"), "--json", *(f"--set={each}" for each in settings)]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["counts"] == {"events": 100_000, "users": 943, "items": 1_682}
    assert result["metrics"]["popular_hit_at_100"] == pytest.approx(0.318, abs=0.001)
    # Far above this, test events would have leaked.
    assert 0.65 < result["metrics"]["hit_at_100"] < 0.76


def test_ebnerd_impressions(spark, real_data, tmp_path, capsys):
    path = real_data("ebnerd-sample") / "behaviors.parquet"
    settings = [f"output={tmp_path}", "train.epochs=2", f"events.path={path}", f"impressions.path={path}"]
    assert main(["run", str(ROOT / "conf/ebnerd.toml"), "--json", *(f"--set={each}" for each in settings)]) == 0
    assert json.loads(capsys.readouterr().out)["counts"]["events"] == 1_047


def test_the_groups_share_out_the_test_events(job):
    metrics = job["metrics"]
    for kind in ("_items_share", "_histories_share"):
        assert sum(share for name, share in metrics.items() if name.endswith(kind)) == pytest.approx(1)
    parts = (metrics[f"{name}_histories_share"] * metrics[f"{name}_histories_hit_at_100"] for name in ("short", "long"))
    assert sum(parts) == pytest.approx(metrics["hit_at_100"])
    assert metrics["popular_hot_items_hit_at_100"] > 0.5 > metrics["popular_cold_items_hit_at_100"]
