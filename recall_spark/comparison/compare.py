"""Trains every contender on one prepared dataset, under one budget of epochs, and reports."""

import logging
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
from pydantic import BaseModel

from recall_spark.cluster.health import count_slots
from recall_spark.cluster.tasks import read_users, sample_users
from recall_spark.comparison.contenders import Contender, line_up
from recall_spark.comparison.report import html_page, markdown_table
from recall_spark.comparison.scores import Scores, score_models
from recall_spark.comparison.standings import Standing, rank
from recall_spark.config.loading import public_settings
from recall_spark.config.settings import Settings
from recall_spark.errors import ConfigError, InputError
from recall_spark.nightly.job import Job, open_job
from recall_spark.nightly.mining import find_miner
from recall_spark.prepare.dataset import write_dataset
from recall_spark.prepare.recipe import derive_recipe
from recall_spark.prepare.windows import ensure_windows
from recall_spark.storage import remove, write_atomically
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.layout import DatasetFolder, RunFolder
from recall_spark.tables.manifests import Dataset, Training
from recall_spark.training.launch import run_on_ranks
from recall_spark.training.plan import Plan
from recall_spark.training.stage import fitting

log = logging.getLogger(__name__)


class Compared(BaseModel):
    standings: list[Standing]
    table: str
    page: str


def compare(settings: Settings, methods: Sequence[str] = (), losses: Sequence[str] = (), seeds: int = 3) -> Compared:
    """Nothing is published, and the champion plays no part."""
    if seeds < 1:
        raise ConfigError("a comparison needs at least one seed")
    contenders = line_up(settings, methods, losses)
    with open_job(max((each.settings for each in contenders), key=lambda each: len(each.sources))) as job:
        folder = job.workspace.root / "comparisons" / datetime.now(UTC).strftime("%Y-%m-%d-%H%M%S")
        data = DatasetFolder(folder / "scratch")
        try:
            dataset = write_dataset(job.spark, job.inputs, settings, None, data)
            if not dataset.users["validation"]:
                raise InputError("the split has no validation events to pick by: raise split.validation_share")
            plans = []
            for contender in contenders.copy():
                try:
                    plans += _plans(job, contender, data, dataset, seeds)
                except (ConfigError, InputError) as error:
                    if methods:
                        raise
                    log.warning("%s is left out: %s", contender.name, error)
                    contenders.remove(contender)
            trainings = _train_all(job, plans)
            users = read_users(job.spark, data).where("size(items) > greatest(validation_start, 1)")
            users = sample_users(
                users, max(dataset.users["validation"], dataset.users["test"]), settings.evaluate.users(dataset.items)
            )
            scores = score_models(users, [plan.run.measured for plan in plans])
            catalogue = Catalogue.read(data.root)
        finally:
            remove(data.root)
        by_contender = [slice(start, start + seeds) for start in range(0, len(plans), seeds)]
        eligible = int(catalogue.column("eligible").sum())
        standings = rank(
            contenders, [scores[own] for own in by_contender], [trainings[own] for own in by_contender], eligible
        )
        method = "{events:,} events, {users:,} users, {items:,} items. ".format(**dataset.counts)
        method += f"Each method had at most {plans[0].recipe.train.epochs} epochs under each of {seeds} seeds."
        files = {"table.md": markdown_table(standings) + "\n", "page.html": html_page(standings, catalogue, method)}
        for name, text in files.items():
            write_atomically(folder / name, text.encode())
        _log_runs(job, [each.name for each in contenders for _ in range(seeds)], plans, trainings, scores, files)
    return Compared(standings=standings, table=str(folder / "table.md"), page=str(folder / "page.html"))


def _plans(job: Job, contender: Contender, data: DatasetFolder, dataset: Dataset, seeds: int) -> list[Plan]:
    """Seeds share the contender's table, and differ in initial weights, order and draws in the loop."""
    recipe = derive_recipe(contender.settings, dataset)
    windows = ensure_windows(
        job.spark, recipe, data, miner=find_miner(job.spark, recipe, data, None, job.registry.fetch)
    )
    recipes = (recipe.model_copy(update={"seed": recipe.seed + number}) for number in range(seeds))
    return [Plan.of(each, data, windows, RunFolder(data.root / uuid.uuid4().hex), folds=False) for each in recipes]


def _train_all(job: Job, plans: list[Plan]) -> list[Training]:
    """As many at once as the cluster has slots for."""
    train = job.settings.train
    at_once = max(1, count_slots(job.spark) // train.workers)

    def train_one(numbered: tuple[int, Plan]) -> Training:
        number, plan = numbered
        training = run_on_ranks(job.spark, fitting(plan), train, lambda _: None, at_once)
        log.info("compare: trained %d of %d, %s", number, len(plans), plan.recipe.negatives.method)
        return training

    pool = ThreadPoolExecutor(at_once)
    try:
        return list(pool.map(train_one, enumerate(plans, 1)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _log_runs(
    job: Job,
    names: list[str],
    plans: list[Plan],
    trainings: list[Training],
    scores: list[Scores],
    files: dict[str, str],
) -> None:
    registry = job.registry
    parent = registry.open_run("compare", uuid.uuid4().hex).info.run_id
    for name, plan, training, scored in zip(names, plans, trainings, scores, strict=True):
        child = registry.open_run(f"{name}, seed {plan.recipe.seed}", uuid.uuid4().hex, parent).info.run_id
        metrics = {
            key: float(np.nanmean(values))
            for key, values in scored.items()
            if key != "items" and np.isfinite(values).any()
        }
        registry.log(child, public_settings(plan.recipe), metrics, training.curve)
        registry.close_run(child, {})
    for name, text in files.items():
        registry.attach(parent, name, text)
    registry.close_run(parent, {})
