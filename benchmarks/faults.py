"""Breaks one night after another of a generated shop, and checks the nightly contract after each fault.

Nothing may hang, the champion must load and beat most-popular, and the rerun must leave exactly one new version.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from datetime import date, timedelta
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
import pandas as pd
import psutil

from benchmarks.cluster import Cluster, kill
from recall_spark.datasets.generated import Shop

SHOP = Shop(users=1_200, items=1_000, events_per_user=20)
FIRST_NIGHT = date(2024, 2, 1)
HANG_SECONDS = 400
# A stage is under way once the file that ends the stage before it exists.
MOMENTS = {
    "start-up": "locks/*.claim",
    "prepare": "runs/{night}-*/run.json",
    "train": "runs/{night}-*/checkpoint.pt",
    "evaluate": "runs/{night}-*/training.json",
    "index": "runs/{night}-*/model/index.json",
    "recommend": "runs/{night}-*/evaluation.json",
    "publish": "runs/{night}-*/recommendations.json",
}
# What is broken, when, and whether on the standalone cluster or under spark-submit's local master.
FAULTS = [
    ("driver", "start-up", False),
    ("driver", "prepare", False),
    ("driver", "train", True),
    ("driver", "evaluate", False),
    ("driver", "index", False),
    ("driver", "recommend", False),
    ("driver", "publish", False),
    ("driver", "upload", False),
    ("driver", "promote", False),
    ("driver's JVM", "train", False),
    ("driver's Python", "evaluate", False),
    ("rank", "train", True),
    ("rank", "train", False),
    ("executor", "prepare", True),
    ("executor", "train", True),
    ("MLflow", "start-up", False),
    ("MLflow", "train", False),
    ("MLflow", "upload", False),
    ("item ids", "all renamed", False),
    ("item ids", "all shuffled", False),
    ("item ids", "last day shuffled", False),
]


class Nights:
    def __init__(self, cluster):
        self.cluster, self.output, self.clicks = cluster, cluster.folder / "shop", SHOP.clicks().to_pandas()
        self.log, self.config = cluster.folder / "clicks.parquet", cluster.folder / "conf/shop.toml"
        self.config.parent.mkdir()
        self.config.write_text(f'output = "{self.output}"\n[events]\npath = "{self.log}"\n')
        self.clicks.to_parquet(self.log)
        mlflow.set_tracking_uri(cluster.tracking_uri)

    def start(self, night, on_cluster, *settings):
        ranks = ["train.workers=2"] if on_cluster else []
        command = self.cluster.submit(self.config, night, *ranks, *settings, local=not on_cluster)
        with (self.cluster.folder / "job.log").open("w") as log:
            return psutil.Popen(
                command, env=self.cluster.environment, cwd=self.cluster.folder, stdout=subprocess.PIPE, stderr=log
            )

    def finish(self, job):
        printed, _ = job.communicate(timeout=HANG_SECONDS)
        with suppress(ValueError):
            return json.loads(printed)
        return {}

    def wait_for(self, moment, night, job):
        bundles, champion = self._bundles(), self.cluster.champion("shop")
        deadline = time.monotonic() + HANG_SECONDS
        while job.poll() is None and time.monotonic() < deadline:
            if moment in MOMENTS:
                has_come = any(self.output.glob(MOMENTS[moment].format(night=night)))
            else:
                is_near = any(self.output.glob(MOMENTS["publish"].format(night=night))) and self._bundles() > bundles
                has_come = is_near and (moment == "upload" or self.cluster.champion("shop") != champion)
            if has_come:
                return
            time.sleep(0.02)
        raise SystemExit(f"{moment} never came:\n{(self.cluster.folder / 'job.log').read_text()}")

    def strike(self, victim, job, on_cluster):
        if victim == "MLflow":
            self.cluster.stop_mlflow()
        elif victim == "driver":
            kill(job)
        elif victim == "driver's JVM":
            job.kill()
        elif victim == "driver's Python":
            next(each for each in job.children() if "nightly.py" in command_line(each)).kill()
        else:
            below = self.cluster.processes() if on_cluster else job.children(recursive=True)
            name = "pyspark.daemon" if victim == "rank" else "CoarseGrainedExecutorBackend"
            # The Python worker that has loaded PyTorch is the largest.
            max((each for each in below if name in command_line(each)), key=lambda each: each.memory_info().rss).kill()

    def scramble(self, how, night):
        random, items = np.random.default_rng(0), self.clicks.item_id.to_numpy().copy()
        is_last_day = (pd.to_datetime(self.clicks.timestamp, unit="s").dt.date == night - timedelta(1)).to_numpy()
        if how == "all shuffled":
            items = random.permutation(items)
        else:
            rows = is_last_day if how == "last day shuffled" else slice(None)
            items[rows] = random.permutation(SHOP.items)[items[rows]]
        self.clicks.assign(item_id=items).to_parquet(self.log)

    def versions(self):
        return len(self.cluster.client.search_model_versions())

    def champion_hit_rate(self, night):
        """Of the champion as MLflow serves it, on each user's first click from this night on."""
        is_later = self.clicks.timestamp >= pd.Timestamp(night).timestamp()
        past, targets = self.clicks[~is_later], self.clicks[is_later].drop_duplicates("user_id")
        targets = targets[~targets.index.isin(targets.reset_index().merge(past, on=["user_id", "item_id"])["index"])]
        lists = mlflow.pyfunc.load_model("models:/shop@champion").predict(targets[["user_id"]])
        hit = len(targets.merge(lists.astype({"user_id": int}))) / len(targets)
        assert hit > targets.item_id.isin(past.item_id.value_counts().index[:100]).mean() + 0.1, (
            f"the champion hits {hit}"
        )
        published = pd.read_parquet(json.loads((self.output / "current.json").read_text())["recommendations"])
        assert (published.groupby("user_id").size() == 100).all()
        return hit

    def _bundles(self):
        return len(list(self.cluster.folder.glob("artifacts/*/*/artifacts/model")))


def command_line(process):
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


def endure(nights, night, victim, moment, on_cluster):
    # A warm night of this small shop would be over before it could be struck.
    settings = ["retention.runs=99", *(["train.final_epochs=12"] if moment == "train" else [])]
    versions, champion = nights.versions(), nights.cluster.champion("shop")
    if victim == "item ids":
        nights.scramble(moment, night)
    job = nights.start(night, on_cluster, *settings)
    if victim != "item ids":
        nights.wait_for(moment, night, job)
        nights.strike(victim, job, on_cluster)
    struck = nights.finish(job)
    if victim == "MLflow":
        nights.cluster.start_mlflow()
    elif victim == "item ids":
        assert job.returncode in (2, 3) and nights.cluster.champion("shop") == champion, struck
        versions = nights.versions()
        nights.clicks.to_parquet(nights.log)
    hit = nights.champion_hit_rate(night)

    rerun = nights.finish(nights.start(night, on_cluster, *settings))
    assert rerun.get("promoted"), rerun or (nights.cluster.folder / "job.log").read_text()
    assert (nights.versions(), nights.cluster.champion("shop")) == (versions + 1, rerun["model_version"])
    said = struck.get("error") or "; ".join(struck.get("gate", {}).get("reasons", []))
    return f"exit {job.returncode}, champion's Hit@100 {hit:.2f}, one new version. {' '.join(said.split())[:110]}"


def main():
    os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "2"
    chosen = [int(number) for number in sys.argv[1:]] or range(1, len(FAULTS) + 1)
    with TemporaryDirectory() as folder, Cluster(folder) as cluster:
        nights = Nights(cluster)
        first = nights.finish(nights.start(FIRST_NIGHT, False, "train.epochs=8"))
        assert first.get("promoted"), first
        for days, number in enumerate(chosen, 1):
            victim, moment, on_cluster = FAULTS[number - 1]
            outcome = endure(nights, FIRST_NIGHT + timedelta(days), victim, moment, on_cluster)
            print(f"{number:2}. {victim}, {moment}, {'cluster' if on_cluster else 'local'}: {outcome}", flush=True)
    print(f"The contract held through {len(chosen)} faults.")


if __name__ == "__main__":
    main()
