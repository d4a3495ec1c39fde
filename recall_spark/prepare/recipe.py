"""Fills the settings that the user left open from the data's statistics."""

import math

from recall_spark.config.settings import Model, Settings
from recall_spark.tables.manifests import Dataset

# About this many targets, counting repeats, bring the default model close to its best.
TARGETS_TO_CONVERGE = 4_000_000
ONE_PASS_TARGETS = 50_000_000
# A long tail of items needs more room to be told apart. Below these sizes, twice the width costs little.
WIDE_TARGETS, WIDE_ITEMS = 2_000_000, 200_000


def derive_recipe(settings: Settings, dataset: Dataset, inherited: Model | None = None) -> Settings:
    """`inherited` keeps the champion's sizes, so that a log that grows does not force a cold start."""
    typical, users = dataset.log.typical_history, dataset.users["train"]
    targets = max(dataset.events["train"] - dataset.log.users, users)
    # With few clicks an item, rows need longer strides to learn at all, and more dropout not to learn by heart.
    scarcity = min(max(math.log(200 * dataset.items / targets, 16), 0), 1)
    is_wide = scarcity > 0.6 and targets < WIDE_TARGETS and dataset.items < WIDE_ITEMS

    choose = settings.negatives.choose
    model = settings.model.with_defaults(encoder=choose("encoders", "model.encoder", None))
    is_graph = model.encoder == "lightgcn"
    if inherited:
        model = model.with_defaults(**inherited.model_dump(include={"dimension", "embedding", "history"}))
    model = model.with_defaults(
        dimension=128 if is_wide else 64,
        history=_power_of_two(2 * typical, 16, 64),
        dropout=round(0.1 + 0.3 * scarcity, 2),
    )
    windows = settings.windows.with_defaults(length=_power_of_two(typical, 4, 16))
    assert windows.length

    targets_per_window = targets / (targets / windows.length + users / 2 * (1 - 1 / windows.length))
    targets_per_step = min(max(targets / 100, 64), max(1_024, min(targets / 5_000, 4_096)))
    if is_graph:
        # Each step spreads over the whole graph, whatever the batch.
        targets_per_step = max(targets_per_step, min(targets / 50, 65_536))
    rows = _power_of_two(targets_per_step / targets_per_window / 1.4, 1, 4_096)
    train = settings.train.with_defaults(
        batch=settings.train.workers * math.ceil(rows / settings.train.workers),
        epochs=min(max(round(TARGETS_TO_CONVERGE / targets), 2 if targets < ONE_PASS_TARGETS else 1), 15),
        embedding_learning_rate=round(0.01 * (1 + scarcity), 3),
        final_rate=_final_rate(dataset),
    )
    assert train.batch

    negatives = settings.negatives.with_defaults(pool=_power_of_two(dataset.items / 24, 512, 1_024))
    assert negatives.pool
    lent = (negatives.per_target or 0) * windows.length or math.ceil(negatives.pool / train.batch)
    return settings.model_copy(
        update={
            "model": model.with_defaults(embedding=model.dimension),
            "windows": windows,
            "train": train,
            "negatives": negatives.with_defaults(
                per_window=max(lent, 64 if {"srns", "mixgcf"} & negatives.weights.keys() else 16)
            ),
            "loss": settings.loss.with_defaults(name=choose("losses", "loss.name", None), temperature=0.1),
        }
    )


def _final_rate(dataset: Dataset) -> float:
    """A fold also shakes what the long pass has settled. One more event of a long history is not worth much of that."""
    if dataset.cutoffs:
        return 0.3
    return round(min(max(10 * dataset.events["test"] / dataset.log.events, 0.1), 0.3), 2)


def _power_of_two(value: float, least: int, most: int) -> int:
    return min(max(2 ** math.ceil(math.log2(value)), least), most)
