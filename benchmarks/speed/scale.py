"""The rows on large and skewed logs, and on the command line's start."""

import json
import os
import subprocess
import time
from dataclasses import replace

from benchmarks.logs import generated_log, shop_of
from benchmarks.measure import BIN
from benchmarks.speed.bench import Row

HEAP = "spark.driver.memory=4g"
# What lets two cores finish 100M events within the hour.
LARGEST = (
    "train.workers=2",
    "train.final_epochs=1",
    "windows.replay_share=0.02",
    "model.dimension=32",
    "negatives.pool=256",
    "recommend.k=10",
)
HEAVY = ("pyspark", "torch", "mlflow")


def skewed_logs(bench):
    even = bench.job("prepare", bench.log(10), HEAP)["wall_seconds"]
    shop = shop_of(10**7)
    logs = {
        "one user with 1M": (replace(shop, users=450_000), replace(shop, users=1, events_per_user=10**6, spread=0)),
        "one item with 30%": (replace(shop, hit_share=0.3),),
    }
    for name, shops in logs.items():
        seconds = bench.job("prepare", generated_log(bench.work, name.split()[1], *shops), HEAP)["wall_seconds"]
        yield Row(f"Preparing 10M events, {name}", f"{seconds:.0f} s; even {even:.0f} s", seconds / even, at_most=1.5)


def largest_log(bench):
    small = bench.job("prepare", bench.log(10), HEAP, *LARGEST)
    large = bench.job("run", bench.log(100), HEAP, *LARGEST, name="100M")
    (bench.work / "largest.json").write_text(json.dumps(large))
    costs = [1e6 * run["seconds"]["prepare"] / run["counts"]["events"] for run in (large, small)]
    measured = "{:.1f} µs an event with a 4 GB heap; {:.1f} µs at 10M".format(*costs)
    yield Row("Preparing 100M events, 5M users, 1M items", measured, costs[0] / costs[1], at_most=1.3)
    stages = ", ".join(f"{stage} {seconds:.0f}" for stage, seconds in large["seconds"].items())
    hits = "Hit@10 {hit_at_10:.3f}, most popular {popular_hit_at_10:.3f}".format(**large["metrics"])
    yield Row("The whole job on that log", f"seconds: {stages}; peak {large['peak_gb']:.1f} GB; {hits}", 0)


def startup(bench):
    for work, arguments in (
        ("`--help`", ["--help"]),
        ("A configuration error", ["run", bench.log(1), "--set", "sed=1"]),
    ):
        began, environment = time.monotonic(), os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        said = subprocess.run([BIN / "recall-spark", *arguments], env=environment, capture_output=True, text=True)
        heavy = {line.rpartition("|")[2].strip() for line in said.stderr.splitlines()}.intersection(HEAVY)
        measured = f"{time.monotonic() - began:.2f} s; imports {len(heavy)} of Spark, PyTorch and MLflow"
        yield Row(work, measured, len(heavy), at_most=0)
