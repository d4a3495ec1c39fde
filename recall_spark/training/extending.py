"""Gives a finished model the items that have arrived since, without training it."""

from dataclasses import dataclass

import numpy as np
from upath import UPath

from recall_spark.config.settings import Settings
from recall_spark.models.building import load_grown
from recall_spark.models.two_tower import TwoTower
from recall_spark.retrieval.towers import read_weights, write_weights
from recall_spark.storage import copy
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.layout import COUNTS, ITEM2VEC, ITEMS, DatasetFolder
from recall_spark.tables.manifests import Dataset, ModelCard
from recall_spark.training.cold_items import read_warmer
from recall_spark.training.warming import Arrivals, warm_rows


@dataclass(frozen=True)
class Extension:
    recipe: Settings
    parent: UPath
    data: DatasetFolder
    arrivals: UPath
    gains: dict[str, float]
    """What warming each group of items gained in the parent's validation."""

    def write(self, folder: UPath) -> int:
        """Write the model, and count the items that were warmed. Other new items get the mean start."""
        dataset, card, catalogue = (
            Dataset.read(self.data.root),
            ModelCard.read(self.parent),
            Catalogue.read(self.data.root),
        )
        architecture, settings = dataset.architecture(card.architecture.model), self.recipe.cold_start
        model = TwoTower(architecture, catalogue.column("features")).eval()
        load_grown(model, read_weights(self.parent))
        counts, before = catalogue.column(COUNTS["test"]), Catalogue.read(self.parent).column(card.popularity)
        arrivals = Arrivals.read(self.arrivals, model, "test", len(settings.phases), replayed=False)

        is_new = arrivals.are_new(counts, dataset.log.first_time, dataset.log.last_time, settings.events)
        is_untrained = np.pad(before, (0, len(counts) - len(before)))[arrivals.items] == 0
        items = arrivals.items[is_untrained | (is_new & (self.gains.get("new", 0) > 0))]
        if self.gains.get("unclicked", 0) > 0:
            items = np.append(items, np.flatnonzero(counts[len(before) :] == 0) + len(before))
        if warmer := read_warmer(model, self.parent):
            model.items.ids.weight.data[items] = warm_rows(model, warmer, arrivals, items)
        write_weights(model, folder)

        for source in (self.data.root / ITEMS, self.parent / ITEM2VEC):
            if source.exists():
                copy(source, folder / source.name)
        changes = {
            "architecture": architecture,
            "recommend": self.recipe.recommend,
            "trained_through": max(dataset.log.last_time, card.trained_through),
        }
        card.model_copy(update=changes).write(folder)
        return len(items) if warmer else 0
