import json
import re
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

from recall_spark.cli.main import main
from recall_spark.comparison.contenders import line_up
from recall_spark.comparison.standings import interval, is_tied
from recall_spark.config.loading import override
from recall_spark.errors import ConfigError
from tests.support import settings_for

SETTINGS = settings_for("out", "clicks.csv")


def test_by_default_every_method_that_has_its_input_takes_part():
    names = [each.name for each in line_up(SETTINGS, [], [])]
    assert {"irgan / bce", "mixgcf / bpr", "mined / softmax"} <= set(names)
    assert not [name for name in names if "expos" in name or "group" in name]


def test_losses_apply_where_they_can_and_a_method_that_cannot_run_says_why():
    names = [each.name for each in line_up(SETTINGS, ["mixed", "log=3+dns=1"], ["bpr", "softmax"])]
    assert names == ["mixed / softmax", "log=3+dns=1 / bpr", "log=3+dns=1 / softmax"]
    with pytest.raises(ConfigError, match="needs impressions"):
        line_up(SETTINGS, ["uniform", "log", "exposed"], [])


def test_intervals_cover_users_and_seeds_and_ties_are_judged_in_pairs():
    users = np.random.default_rng(0).random(400)
    steady, unsteady = np.stack([users] * 3), users + np.array([[-0.1], [0], [0.1]])
    assert interval(steady).margin == pytest.approx(1.96 * users.std(ddof=1) / 20, rel=0.01)
    assert interval(unsteady).margin > 3 * interval(steady).margin
    assert not is_tied(steady + 0.01, steady)
    assert is_tied(unsteady + 0.01, steady)


def test_the_command_picks_on_validation_and_writes_a_page_and_nested_runs(spark, shop, tmp_path, capsys):
    options = ["--methods", "uniform", "exposed=1", "--seeds", "2", f"--set=output={tmp_path}", "--set=train.epochs=2"]
    assert main(["compare", shop, "--json", *options]) == 0
    result = json.loads(capsys.readouterr().out)
    best, other = result["standings"]
    assert best["metrics"]["validation_ndcg_at_100"]["mean"] > other["metrics"]["validation_ndcg_at_100"]["mean"]
    assert override(SETTINGS, "impressions.path=shown.csv", *best["overrides"]).loss.name == "softmax"
    page = Path(result["page"]).read_text()
    assert page.count("<svg") == 4
    assert not re.search(r'<script|<link|(src|href)="[^#]', page)

    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name(tmp_path.name).experiment_id])
    (parent,) = [run.info.run_id for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert sum(run.data.tags.get("mlflow.parentRunId") == parent for run in runs) == 4
    assert not client.search_model_versions()
