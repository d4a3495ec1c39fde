"""The stages. Each does its work unless its manifest shows that an earlier attempt finished it."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from pyspark.sql import DataFrame

from recall_spark.cluster.tasks import read_users, write_parquet
from recall_spark.config.loading import parse_settings
from recall_spark.config.settings import Settings
from recall_spark.nightly.checks import check_past
from recall_spark.nightly.job import Job
from recall_spark.nightly.mining import find_miner
from recall_spark.nightly.records import Recommended
from recall_spark.nightly.start import choose_start
from recall_spark.prepare.arrivals import ensure_arrivals
from recall_spark.prepare.dataset import Earlier, write_dataset
from recall_spark.prepare.flat import flat_folder, write_flat
from recall_spark.prepare.windows import ensure_windows
from recall_spark.scoring.evaluation import evaluate_model
from recall_spark.scoring.indexing import write_indexes
from recall_spark.scoring.recommendations import recommend_to
from recall_spark.storage import remove
from recall_spark.tables.manifests import Dataset, Evaluation, Prepared, Stage, Training
from recall_spark.training.plan import Plan
from recall_spark.training.stage import train_model

log = logging.getLogger(__name__)

Done = TypeVar("Done", bound=Stage)
DERIVED = {"model", "windows", "train", "negatives", "loss"}


def stage(manifest: type[Done]) -> Callable[[Callable[[Job], Done]], Callable[[Job], Done]]:
    def decorate(work: Callable[[Job], Done]) -> Callable[[Job], Done]:
        @wraps(work)
        def once(job: Job) -> Done:
            _ = job.request  # Clears an attempt that no longer stands.
            if done := manifest.find(job.run.root):
                return done
            job.lease.confirm()
            done = work(job)
            job.lease.confirm()
            return done.model_copy(update={"seconds": job.lap()}).write(job.run.root)

        return once

    return decorate


@stage(Prepared)
def prepare(job: Job) -> Prepared:
    champion, dataset = job.champion, ensure_dataset(job)
    recipe, is_warm, reason = choose_start(job.settings, dataset, champion)
    log.info("prepare: %s", reason)
    miner = find_miner(job.spark, recipe, job.data, champion, job.registry.fetch)
    folder = ensure_windows(job.spark, recipe, job.data, is_warm, miner)
    return Prepared(recipe=recipe.model_dump(include=DERIVED), warm_start=is_warm, windows=folder.root.name)


def export(job: Job) -> None:
    for layout in job.settings.export.layouts:
        if not (flat_folder(job.settings, job.data, layout) / "_SUCCESS").exists():
            write_flat(job.spark, job.settings, job.data, layout)


@stage(Training)
def train(job: Job) -> Training:
    prepared = Prepared.read(job.run.root)
    assert prepared.windows
    windows = job.data.windows(prepared.windows)
    warm_start = job.champion.run if prepared.warm_start and job.champion else None
    derived = recipe(job)
    arrivals = ensure_arrivals(job.spark, derived, job.data)
    return train_model(job.spark, Plan.of(derived, job.data, windows, job.run, warm_start, arrivals=arrivals))


@stage(Evaluation)
def evaluate(job: Job) -> Evaluation:
    remove(job.run.checkpoint)
    dataset, champion, rival = Dataset.read(job.data.root), job.champion, None
    if champion and dataset.rival:
        rival = champion.run.model if dataset.rival == "model" else champion.run.measured, champion.data
    log.info("evaluate: building the indexes and scoring the test events")
    write_indexes(present_users(job), dataset.log.users, job.settings, [job.run.measured, job.run.model])
    evaluation = evaluate_model(job.spark, job.settings, job.data, dataset, job.run.measured, rival)
    if (repeats := evaluation.metrics["repeat_share"]) > 0.2 and not job.settings.recommend.allow_repeats:
        log.warning("%.0f%% of test events are repeats, which only recommend.allow_repeats can offer", 100 * repeats)
    return evaluation


@stage(Recommended)
def recommend(job: Job) -> Recommended:
    log.info("recommend: writing each user's top %d", job.settings.recommend.k)
    write_parquet(recommend_to(present_users(job), job.run.model), job.run.recommendations)
    return Recommended()


def ensure_dataset(job: Job) -> Dataset:
    champion = job.champion
    earlier = Earlier(champion.data, champion.dataset) if champion else None
    dataset = Dataset.find(job.data.root)
    dataset = dataset or write_dataset(job.spark, job.inputs, job.settings, earlier, job.data)
    job.inputs.release()
    log.info("prepare: {events:,} events, {users:,} users, {items:,} items".format(**dataset.counts))
    check_past(job.settings, dataset)
    return dataset


def recipe(job: Job) -> Settings:
    """The settings with the values that `prepare` derived."""
    derived = Prepared.read(job.run.root).recipe
    derived["train"]["timeout_seconds"] = job.settings.train.timeout_seconds
    return parse_settings(job.settings.model_dump() | derived)


def present_users(job: Job) -> DataFrame:
    return read_users(job.spark, job.data).where("size(items) > 0")
