"""The driver's side of training: launch the ranks and show their progress."""

import logging
from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession
from tqdm import tqdm

from recall_spark.tables.manifests import SEGMENTS, Training
from recall_spark.training.launch import Message, run_on_ranks
from recall_spark.training.plan import Plan

log = logging.getLogger(__name__)


def fitting(plan: Plan) -> Callable[[Any, Any], Training]:
    def work(ranks: Any, report: Any) -> Training:
        from recall_spark.training.loop import fit  # PyTorch is for the executors alone.

        return fit(plan, ranks, report)

    return work


def train_model(spark: SparkSession, plan: Plan) -> Training:
    steps = sum(phase.epochs * phase.steps_per_epoch for phase in map(plan.phase, SEGMENTS))
    # The bar shows on a terminal only; a scheduler's log gets one line an epoch.
    with tqdm(total=steps, desc="train", unit="step", disable=None, leave=False) as bar:

        def listen(message: Message) -> None:
            if "steps" in message:
                bar.update(message["steps"] - bar.n)
                return
            with bar.external_write_mode():
                log.info(_describe(message))

        return run_on_ranks(spark, fitting(plan), plan.recipe.train, listen)


def _describe(message: Message) -> str:
    if "resumed" in message:
        return f"train: resuming from the checkpoint after epoch {message['resumed']}"
    if "item2vec" in message:
        return f"train: item2vec epoch, loss {message['item2vec']:.4f}"
    if "warming" in message:
        gains = (f"{group} items {gain:+.4f}" for group, gain in message["warming"].items())
        return f"train: what warming adds to validation NDCG@100: {', '.join(gains) or 'not tried'}"
    epoch = message["epoch"]
    name = "epoch" if epoch["segment"] == "train" else f"folding in {epoch['segment']} events"
    scores = f", validation Hit@100 {epoch['validation']['hit_at_100']:.4f}" if epoch["validation"] else ""
    return f"train: {name}, loss {epoch['loss']:.4f}{scores}, {epoch['seconds']:.0f} s"
