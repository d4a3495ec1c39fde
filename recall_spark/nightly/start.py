"""Whether tonight's training goes on from the champion's weights."""

from typing import NamedTuple

from recall_spark.config.settings import Settings
from recall_spark.nightly.workspace import Champion
from recall_spark.prepare.recipe import derive_recipe
from recall_spark.tables.manifests import Dataset


class Start(NamedTuple):
    recipe: Settings
    is_warm: bool
    reason: str


def choose_start(settings: Settings, dataset: Dataset, champion: Champion | None) -> Start:
    if champion is None:
        reason = "there is no champion yet"
    elif not settings.train.warm_start:
        reason = "train.warm_start is off"
    elif not dataset.follows_champion:
        reason = "the champion may have trained on the held-out events"
    else:
        earlier = champion.card.architecture
        inherited = earlier.model if settings.model == champion.request.model else None
        recipe = derive_recipe(settings, dataset, inherited)
        if dataset.architecture(recipe.model).continues(earlier):
            return Start(recipe, True, f"starting warm from version {champion.version.number}")
        reason = "the architecture or the feature columns have changed"
    return Start(derive_recipe(settings, dataset), False, f"starting cold: {reason}")
