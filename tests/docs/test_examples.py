"""Runs the docs' examples in their order, in one folder, on a small generated log."""

import os
import re
import shlex
import subprocess
import tomllib

import pyarrow.csv
import pytest

from recall_spark.cli.main import build_parser, main
from recall_spark.config.loading import parse_settings
from recall_spark.datasets.generated import Shop
from tests.support import BIN, ROOT, free_port

PAGES = ["README.md", *(f"docs/{name}.md" for name in ("models", "configuration", "input", "serving", "outputs"))]
ALL_PAGES = [*PAGES, *sorted({f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} - set(PAGES))]
# These take minutes, the internet or weeks of versions. Their own tests run them, and here they are only parsed.
PARSED_ONLY = ("compare", "download", "rollback")
SHOP = Shop(users=150, items=100, events_per_user=20)


def examples(page, *languages):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    return [(language, code) for language, code in blocks if language in languages]


@pytest.fixture(scope="module")
def folder(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    pyarrow.csv.write_csv(SHOP.clicks(), folder / "clicks.csv")
    (folder / "shop.toml").write_text(examples("README.md", "toml")[0][1])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["demo", "--set", "train.epochs=1", "--set", "train.final_epochs=1"]) == 0
    return folder


def run_shell(code):
    if "mlflow models serve" in code:
        environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
        script = code.replace("5001", str(free_port()))
        done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, timeout=120)
        assert '"predictions"' in done.stdout, done.stderr
        return
    for command in re.findall(r"(?:^|&& )recall-spark ([^&\n]*)", code, re.M):
        arguments = shlex.split(command, comments=True)
        build_parser().parse_args(arguments)
        if arguments[0] not in PARSED_ONLY:
            assert main(arguments) == 0, command


@pytest.mark.parametrize("page", ALL_PAGES)
def test_the_examples_run(page, folder, spark, monkeypatch):
    monkeypatch.chdir(folder)
    # An example may choose a tracking URI, which MLflow keeps here and in the environment.
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")
    for language, code in examples(page, "sh", "python", "sql", "toml"):
        if language == "sh":
            run_shell(code)
        elif language == "python":
            clicks = spark.createDataFrame(SHOP.clicks()).withColumnRenamed("timestamp", "clicked_at")
            exec(code, {"clicks": clicks, "products": spark.createDataFrame(SHOP.item_table())})
        elif language == "sql":
            assert spark.sql(code.replace("`runs/", f"`{folder}/runs/")).count() > 0
        else:
            parse_settings({"output": "runs"} | tomllib.loads(code))


@pytest.mark.parametrize("page", ALL_PAGES)
def test_links_and_named_files_exist(page):
    text = (ROOT / page).read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = (ROOT / page).parent / target if target else ROOT / page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    for name in re.findall(r"\b(?:conf|jobs|deploy|scripts)/[\w/-]+\.\w+", text):
        assert (ROOT / name).exists(), name
