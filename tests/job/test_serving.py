import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.metadata import distribution
from pathlib import Path
from urllib.request import url2pathname

import pandas as pd
import psutil
import pytest
import requests
from packaging.requirements import Requirement

from recall_spark.cli.main import main
from tests.support import free_port

# Python runs this as it starts. Unpickling any object that is not plain data raises the event.
NO_PICKLES = """
import sys

def refuse(event, arguments):
    if event == "pickle.find_class":
        raise RuntimeError(f"unpickled {arguments}")

sys.addaudithook(refuse)
"""
COMMAND = """
import sys
from recall_spark.cli.main import main
code = main(sys.argv[1:])
sys.exit(code or sorted({"pyspark", "mlflow"} & set(sys.modules)) or 0)
"""


def install_only(requirements, folder):
    """A virtual environment with links to these packages and to those that they require, and nothing else."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    wanted, found = list(map(Requirement, requirements)), set()
    while wanted:
        requirement = wanted.pop()
        if (key := (requirement.name, *requirement.extras)) in found:
            continue
        found.add(key)
        package, extras = distribution(requirement.name), ["", *requirement.extras]
        needs = map(Requirement, package.requires or [])
        wanted += [each for each in needs if not each.marker or any(each.marker.evaluate({"extra": e}) for e in extras)]
        for name in {line.split(",")[0].split("/")[0] for line in package.read_text("RECORD").splitlines()}:
            with suppress(FileExistsError):
                (packages / name).symlink_to(package.locate_file(name))
    (packages / "no_pickles.py").write_text(NO_PICKLES)
    (packages / "no_pickles.pth").write_text("import no_pickles")
    (folder / "bin/uvicorn").write_text(f'#!/bin/sh\nexec "{folder}/bin/python" -m uvicorn "$@"\n')
    (folder / "bin/uvicorn").chmod(0o755)
    return folder / "bin"


@contextmanager
def serve(bundle, folder):
    """The server has the bundle's requirements alone: no Spark, no recall-spark and no full MLflow."""
    programs, port = install_only((bundle / "requirements.txt").read_text().split(), folder / "venv"), free_port()
    environment = {"PATH": f"{programs}{os.pathsep}{os.defpath}", "MLFLOW_DISABLE_TELEMETRY": "true"}
    options = ["-m", bundle, "--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
    command = [programs / "python", "-m", "mlflow", "models", "serve", *options]
    with psutil.Popen(command, env=environment, cwd=folder) as server, requests.Session() as client:
        client.trust_env = False
        try:
            for _ in range(1_200):
                assert server.poll() is None
                with suppress(requests.ConnectionError):
                    client.get(f"http://127.0.0.1:{port}/ping")
                    break
                time.sleep(0.1)
            yield lambda body: client.post(f"http://127.0.0.1:{port}/invocations", json=body)
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*server.children(recursive=True), server]:
                    process.kill()


@pytest.fixture(scope="module")
def batch(job):
    return pd.read_parquet(job["recommendations"]).sort_values("rank").groupby("user_id").item_id.agg(list)


def test_the_bundle_answers_http_with_only_its_requirements_and_no_unpickling(job, clicks, batch, tmp_path):
    history = clicks[clicks.user_id == "5"].item_id.tolist()
    mixed = [{"user_id": "5"}, {"history": history}, {"user_id": "stranger"}, {"similar_to": "7", "exclude": ["8"]}]
    bundle = Path(url2pathname(job["model_uri"].removeprefix("file://")))
    assert list(pd.read_parquet(bundle / "data/model/users")) == ["user_id", "user", "items", "profile"]
    with serve(bundle, tmp_path) as post:
        reply = post({"dataframe_records": mixed})
        assert "NaN" not in reply.text
        assert post({"inputs": mixed}).json() == reply.json()
        answers = pd.DataFrame(reply.json()["predictions"])
        known, bare, stranger, similar = (answers[answers.request == request] for request in range(4))
        assert set(known.item_id) == set(batch["5"])
        assert len(set(bare.item_id) & set(known.item_id)) > 60
        assert not set(bare.item_id) & set(history)
        assert (stranger.item_id.iloc[0], set(stranger.source)) == (clicks.item_id.mode()[0], {"popular"})
        assert (len(similar), {"7", "8"} & set(similar.item_id)) == (100, set())

        for shape in [
            {"dataframe_split": {"columns": ["user_id"], "data": [[5], [6]]}},
            {"instances": [{"user_id": "5"}, {"user_id": "6"}]},
            {"inputs": {"user_id": ["5", "6"]}},
        ]:
            rows = post(shape | {"params": {"k": 3}}).json()["predictions"]
            assert [row["item_id"] for row in rows] == batch["5"][:3] + batch["6"][:3]

        for body, message in [
            ({"inputs": {"history": "1"}}, "history must be a list"),
            ({"dataframe_records": [{"name": "x"}]}, "'name' is not a field"),
            ({"inputs": {"user_id": "5"}, "params": {"k": 10_001}}, "k must be from 1 to 10,000"),
            ({"instances": [{"user_id": "5"}, {"history": ["6"]}]}, "several fields"),
            ([], "must be a JSON dictionary"),
        ]:
            refusal = post(body)
            assert (refusal.status_code, message in refusal.json()["message"]) == (400, True)


def test_recommend_prints_a_users_list_by_title_without_spark_or_mlflow(job, shop, batch):
    output = f"--set=output={Path(job['run']).parents[1]}"
    printed = subprocess.check_output([sys.executable, "-c", COMMAND, "recommend", shop, output, "--user", "5"])
    assert [line.split()[2:] for line in printed.decode().splitlines()[3:]] == [
        [item, "Product", item] for item in batch["5"][:10]
    ]


def test_the_commands_answer_histories_and_items_and_name_what_is_unknown(job, shop, tmp_path, capsys):
    def ask(command, *options):
        code = main([command, shop, "--json", f"--set=output={Path(job['run']).parents[1]}", *options])
        return code, json.loads(capsys.readouterr().out)

    _, answer = ask("recommend", "--history", "1", "nonsense", "-k", "3", "--available", "1", "2", "3")
    assert (answer["source"], answer["unknown_items"]) == ("model", ["nonsense"])
    assert {item["title"] for item in answer["items"]} == {"Product 2", "Product 3"}
    assert ask("recommend", "--user", "stranger")[1]["source"] == "popular"
    _, answer = ask("similar", "7", "-k", "5")
    # The generated shop has 50 items to a shelf.
    assert [int(item["item_id"]) // 50 for item in answer["items"] if item["item_id"] != "7"] == [0] * 5
    assert ask("recommend", "-k", "3")[0] == 2
    assert "has no champion yet" in ask("similar", "7", f"--set=output={tmp_path}")[1]["error"]
