"""Gives a finished model the items that have arrived since, without training it."""

from dataclasses import dataclass

import numpy as np
import safetensors.torch
from upath import UPath

from recall_spark.config.settings import Settings
from recall_spark.models.building import load_grown
from recall_spark.models.two_tower import TwoTower
from recall_spark.retrieval.towers import read_weights, write_weights
from recall_spark.storage import copy
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.layout import COUNTS, ITEM2VEC, ITEMS, WARMER, DatasetFolder
from recall_spark.tables.manifests import Dataset, ModelCard
from recall_spark.training.cold_items import restore_warmer
from recall_spark.training.warming import Arrivals, warm_rows, with_rows


@dataclass(frozen=True)
class Extension:
    recipe: Settings
    parent: UPath
    data: DatasetFolder
    arrivals: UPath
    warms_unclicked: bool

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
        items = arrivals.items[is_new | (np.pad(before, (0, len(counts) - len(before)))[arrivals.items] == 0)]
        if self.warms_unclicked:
            items = np.append(items, np.flatnonzero(counts[len(before) :] == 0) + len(before))
        warmer = restore_warmer(model, safetensors.torch.load((self.parent / WARMER).read_bytes()))
        with with_rows(model, items, warm_rows(model, warmer, arrivals, items)):
            write_weights(model, folder)

        for source in (self.data.root / ITEMS, self.parent / WARMER, self.parent / ITEM2VEC):
            if source.exists():
                copy(source, folder / source.name)
        changes = {
            "architecture": architecture,
            "recommend": self.recipe.recommend,
            "trained_through": max(dataset.log.last_time, card.trained_through),
            "extended_after": card.trained_through if card.extended_after is None else card.extended_after,
        }
        card.model_copy(update=changes).write(folder)
        return len(items)
