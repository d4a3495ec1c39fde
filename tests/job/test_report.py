import math
import re
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
from mlflow.artifacts import download_artifacts
from mlflow.client import MlflowClient

from recall_spark.cli.summary import summarise
from recall_spark.nightly.records import Result
from recall_spark.nightly.retention import clear_run
from recall_spark.reporting.charts import Axis, line_chart
from recall_spark.reporting.run_report import Outcome, run_report
from recall_spark.storage import locate
from recall_spark.tables.catalogue import Catalogue, write_table
from recall_spark.tables.layout import DatasetFolder, RunFolder
from recall_spark.tables.manifests import Dataset, Evaluation, Prepared, Training

MARKUP = "<script>alert(1)</script>"


def test_the_report_is_one_file_with_the_runs_figures_and_real_lists(job, clicks, tmp_path):
    page = Path(job["report"]).read_text("utf-8")
    assert not re.search(r"<script|<link|src=|href=|url\(", page)
    assert f"<td>{job['metrics']['popular_hit_at_100']:.4f}</td>" in page
    assert "as drawn: word2vec" in page
    assert job["report"] in summarise(Result(**job))

    users = re.findall(r"<h3>User (\d+).*?<td>Product (\d+)</td><td>Product (\d+)</td>", page, re.DOTALL)
    firsts = pd.read_parquet(job["recommendations"]).query("rank == 1").set_index("user_id").item_id
    assert len(users) == 4
    assert users == [(user, clicks[clicks.user_id == user].item_id.iloc[-1], firsts[user]) for user, _, _ in users]

    run_id = MlflowClient(job["tracking_uri"], job["tracking_uri"]).get_model_version("out", "1").run_id
    attached = download_artifacts(None, run_id, "report.html", str(tmp_path), job["tracking_uri"])
    assert Path(attached).read_text("utf-8") == page


def test_a_refused_run_shows_its_champion_groups_and_rejected_rows_and_all_text_stays_text(job, tmp_path):
    run = RunFolder(locate(str(shutil.copytree(job["run"], tmp_path / "run"))))
    data = DatasetFolder(locate(str(shutil.copytree(Path(job["tables"]["items"]).parent, tmp_path / "data"))))
    items, rejected = Catalogue.read(data.root).table, locate(str(tmp_path / "rejected"))
    Catalogue(items.drop_columns("title").append_column("title", pa.repeat(MARKUP, len(items)))).write(data.root)
    write_table(pa.table({"problem": ["no time"], "given_user": [f"user {MARKUP}"]}), rejected / "part.parquet")
    dataset, evaluation = Dataset.read(data.root), Evaluation.read(run.root)
    dataset.log.rejected = 1
    evaluation.metrics |= {"new_items_hit_at_100": 0.123, "popular_new_items_hit_at_100": 0, "new_items_share": 0.25}
    dataset.write(data.root)
    evaluation.write(run.root)

    page = run_report(run, data, rejected, Outcome(MARKUP, "refused", [MARKUP], job["seconds"], evaluation))
    assert "<script" not in page
    for text in ("<td>&lt;script", "<td>user &lt;script", "Refused", "champion, on its own night", "new items (25.0%)"):
        assert text in page
    assert re.search(r"new items +0.1230 +0.0000 +25.0%", summarise(Result(**job | {"metrics": evaluation.metrics})))


def test_a_run_that_only_adds_items_has_no_curves_and_says_whose_figures_it_shows(job, tmp_path):
    run = RunFolder(locate(str(shutil.copytree(job["run"], tmp_path / "run"))))
    Prepared.read(run.root).model_copy(update={"windows": None}).write(run.root)
    Training().write(run.root)
    data = DatasetFolder(locate(job["tables"]["items"]).parent)
    page = run_report(run, data, run.root / "rejected", Outcome("shop", "promoted", [], job["seconds"], None))
    assert "those of the last training" in page
    assert "Learning" not in page


def test_pruning_knows_the_report_and_every_other_file_of_a_run(job, tmp_path):
    for folder in (job["run"], Path(job["tables"]["items"]).parent):
        clear_run(locate(str(shutil.copytree(folder, tmp_path / "copy"))))
        assert not list(tmp_path.rglob("*"))


def test_a_chart_leaves_out_what_its_axes_cannot_hold():
    chart = line_chart({"loss": [(1, math.nan), (2, 0), (3, 5)], "none": []}, Axis("x"), Axis("y", is_log=True))
    assert chart.count("<circle") == 1
    assert "nan" not in chart
