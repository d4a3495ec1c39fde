"""Finds the earlier model whose ranks the `mined` method draws from."""

import logging
from collections.abc import Callable

from pyspark.sql import SparkSession
from upath import UPath

from recall_spark.config.loading import fingerprint
from recall_spark.config.settings import Settings
from recall_spark.errors import ConfigError
from recall_spark.nightly.workspace import Champion
from recall_spark.prepare.windows import ensure_windows
from recall_spark.storage import copy, locate
from recall_spark.tables.layout import MODEL_FILES, DatasetFolder
from recall_spark.tables.manifests import Dataset, ModelCard
from recall_spark.training.plan import Plan
from recall_spark.training.stage import train_model

log = logging.getLogger(__name__)


def find_miner(
    spark: SparkSession, recipe: Settings, data: DatasetFolder, champion: Champion | None, fetch: Callable
) -> UPath | None:
    """A model that has met none of the held-out events, since its ranks would give them away.

    `fetch` is the registry's.
    """
    if "mined" not in recipe.negatives.tables:
        return None
    wanted, dataset = recipe.negatives.mined.model, Dataset.read(data.root)
    if wanted == "champion":
        if champion and dataset.follows_champion:
            return champion.run.model
        log.info("prepare: mining with a first pass, as there is no champion that is older than the held-out events")
    elif wanted:
        return _adopt(wanted, data, dataset, fetch)
    return _first_pass(spark, recipe, data)


def _adopt(uri: str, data: DatasetFolder, dataset: Dataset, fetch: Callable) -> UPath:
    with fetch(uri) as bundle:
        source = locate(str(bundle / "data" / "model"))
        card = ModelCard.find(source)
        if card is None:
            raise ConfigError(f"negatives.mined.model: {uri} is not a model that recall-spark published")
        if dataset.cutoffs is None or card.trained_through >= dataset.cutoffs.validation:
            raise ConfigError(
                f"negatives.mined.model: {uri} may have trained on this run's held-out events. It takes "
                "split.method = 'time' and a model older than they are; or leave the setting out"
            )
        folder = data.miner(fingerprint(uri, card.model_dump())).model
        for name in MODEL_FILES:
            copy(source / name, folder / name)
    return folder


def _first_pass(spark: SparkSession, recipe: Settings, data: DatasetFolder) -> UPath:
    assert recipe.train.epochs
    easy = recipe.model_copy(
        update={
            "negatives": recipe.negatives.model_copy(update={"method": "word2vec"}),
            "train": recipe.train.model_copy(update={"epochs": max(1, recipe.train.epochs // 3)}),
        }
    )
    run = data.miner(
        fingerprint(easy.seed, easy.windows, easy.negatives, easy.loss, easy.model, easy.train, easy.recommend)
    )
    if not ModelCard.find(run.measured):
        log.info("prepare: training a first pass to mine negatives with")
        train_model(spark, Plan.of(easy, data, ensure_windows(spark, easy, data), run, folds=False))
    return run.measured
