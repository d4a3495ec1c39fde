"""The rows on the cost of a training step. They use the tables of the part `100M`."""

import itertools
import json
import os
import shutil
from dataclasses import replace

import psutil

from benchmarks.measure import ROOT
from benchmarks.speed.bench import Row
from benchmarks.speed.scale import LARGEST
from benchmarks.tables import folders
from recall_spark.cluster.session import spark_session
from recall_spark.config.loading import load_settings
from recall_spark.prepare.recipe import derive_recipe
from recall_spark.tables.layout import RunFolder, WindowsFolder
from recall_spark.tables.manifests import Dataset
from recall_spark.training.launch import run_on_ranks
from recall_spark.training.plan import Phase, Plan

STEPS, WINDOWS_A_RANK = 300, 512
# With user ids, so that a table of 5M rows is updated too.
SETTINGS = ("model.dimension=64", "model.user_id=true", "negatives.pool=1024")


def training_steps(bench):
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    large = folders(json.loads((bench.work / "largest.json").read_text())["tables"])
    small = folders(bench.job("prepare", bench.log(1), *LARGEST)["tables"])

    def run(tables, ranks, work=_time_steps):
        changes = [*SETTINGS, f"train.workers={ranks}", f"train.batch={ranks * WINDOWS_A_RANK}"]
        recipe = derive_recipe(load_settings(str(bench.log(1)), changes), Dataset.read(tables[0].root))
        plan = Plan.of(recipe, *tables, RunFolder(small[0].root / "unused"))
        with spark_session(recipe, input_bytes=0) as spark:
            return run_on_ranks(spark, lambda ranks, _: work(plan, ranks), recipe.train, id)

    results = {
        (size, ranks): run(tables, ranks) for ranks in (1, 2) for size, tables in (("10k", small), ("1M", large))
    }
    for ranks, name in ((1, "one rank"), (2, "two ranks")):
        many, few = (1e3 * results[size, ranks].stepping_seconds / STEPS for size in ("1M", "10k"))
        measured = f"{many:.0f} ms; {few:.0f} ms with 10k items"
        yield Row(f"A step with 1M items and 5M users, {name}", measured, many / few, at_most=1.5)
    for size in ("10k", "1M"):
        one, two = (results[size, ranks].targets / results[size, ranks].stepping_seconds for ranks in (1, 2))
        measured = f"{two:,.0f} targets/s; one rank {one:,.0f}"
        yield Row(f"Two one-thread ranks, {size} items", measured, two / one, 1.6)
    share = max(result.waiting_seconds / result.stepping_seconds for result in results.values())
    yield Row("Waiting for Petastorm", f"at most {share:.1%} of those four runs", share, at_most=0.05)

    tenfold = WindowsFolder(small[0].root / "tenfold")
    shutil.copytree(small[1].root, tenfold.root)
    for copy, file in itertools.product(range(9), small[1].segment("train").iterdir()):
        os.link(file, tenfold.segment("train") / f"{copy}{file.name}")
    after, before = (run((small[0], windows), 1, _peak_memory) for windows in (tenfold, small[1]))
    yield Row(
        "A rank's memory, table ten times as long",
        f"{after:.0f} MB; before {before:.0f} MB",
        after / before,
        at_most=1.1,
    )


def _trainer(plan, ranks):
    import torch

    from recall_spark.training.loop import Trainer

    torch.set_num_threads(1)
    trainer = Trainer(plan, ranks, id)
    trainer.run_epoch(Phase("train", 1, 20), 0)
    return trainer


def _time_steps(plan, ranks):
    trainer = _trainer(plan, ranks)
    trainer.progress = replace(trainer.progress, targets=0, stepping_seconds=0, waiting_seconds=0)
    trainer.run_epoch(Phase("train", 1, STEPS), 0)
    return trainer.progress


def _peak_memory(plan, ranks):
    """While a rank that has trained streams the whole table once."""
    from recall_spark.training.stream import stream_batches

    trainer, table = _trainer(plan, ranks), plan.windows.segment("train")
    batches = stream_batches(table, 4_096, 0, trainer.ranks.size, [0])
    return max(psutil.Process().memory_info().rss for _ in zip(table.iterdir(), batches, strict=False)) / 1e6
