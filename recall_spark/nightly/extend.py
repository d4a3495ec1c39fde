"""The stages of `warm`, which adds new items to the champion between two trainings."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from recall_spark.cluster.tasks import on_partitions, read_users, write_parquet
from recall_spark.errors import RecallError
from recall_spark.nightly import stages
from recall_spark.nightly.job import Job
from recall_spark.nightly.workspace import Champion
from recall_spark.prepare.arrivals import find_arrivals
from recall_spark.scoring.indexing import write_indexes
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.layout import COUNTS
from recall_spark.tables.manifests import Dataset, Evaluation, Prepared, Training

log = logging.getLogger(__name__)


def require_champion(job: Job) -> Champion:
    champion = job.champion
    if champion is None:
        raise RecallError("there is no published model to add items to: use `run` first")
    if champion.card.architecture.model.encoder == "lightgcn":
        raise RecallError("a lightgcn model's vectors come from its whole graph, so it takes a `run` to add items")
    return champion


@stages.stage(Prepared)
def prepare(job: Job) -> Prepared:
    champion, dataset = require_champion(job), stages.ensure_dataset(job)
    if not dataset.architecture(champion.card.architecture.model).continues(champion.card.architecture):
        raise RecallError("the feature columns are not the champion's, so it takes a `run` to use them")
    return Prepared(recipe=Prepared.read(champion.run.root).recipe, warm_start=True, windows=None)


@stages.stage(Training)
def warm(job: Job) -> Training:
    champion, recipe, data, target = require_champion(job), stages.recipe(job), job.data, job.run.model
    parent, gains = champion.run.model, Training.read(champion.run.root).warming_gains
    counts, before = (Catalogue.read(folder).column(COUNTS["test"]) for folder in (data.root, parent))
    before = np.pad(before, (0, len(counts) - len(before)))
    items = np.flatnonzero((before < recipe.cold_start.events) & (counts > before))
    arrivals, history = data.arrivals(job.name), champion.card.architecture.model.history
    assert history
    users = read_users(job.spark, data)
    write_parquet(find_arrivals(users, items, items[:0], recipe.cold_start.phases, history), arrivals)

    def extend(_: Iterator[pa.RecordBatch]) -> int:
        from recall_spark.training.extending import Extension  # PyTorch is for the executors alone.

        return Extension(recipe, parent, data, arrivals, gains).write(target)

    (warmed,) = on_partitions(job.spark.range(1, numPartitions=1), extend)
    added = len(counts) - champion.card.architecture.item_rows
    log.info("warm: %d items added to version %d, and %d warmed", added, champion.version.number, warmed)
    return Training(warming_gains=gains)


@stages.stage(Evaluation)
def index(job: Job) -> Evaluation:
    """Every new event has gone into the warmed items, so the figures stay those of the last training."""
    write_indexes(stages.present_users(job), Dataset.read(job.data.root).log.users, job.settings, [job.run.model])
    return require_champion(job).evaluation
