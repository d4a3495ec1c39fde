import json
import subprocess

import pandas as pd
import pytest

from recall_spark.config.loading import load_settings
from tests.support import BIN


@pytest.fixture(scope="session")
def job(shop, tmp_path_factory):
    """The command as a user runs it, with two ranks."""
    folder = tmp_path_factory.mktemp("job")
    settings = ["output=out", "train.workers=2", "train.epochs=4", 'export.layouts=["listwise"]']
    command = [BIN / "recall-spark", "run", shop, "--json", *(f"--set={each}" for each in settings)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [path.name for path in folder.iterdir()] == ["out"]
    assert all(
        line.split(":")[0] in ("prepare", "train", "evaluate", "recommend", "publish")
        for line in done.stderr.splitlines()
    )
    return json.loads(done.stdout)


@pytest.fixture(scope="session")
def clicks(shop):
    return pd.read_csv(load_settings(shop).events.path, dtype={"user_id": str, "item_id": str})
