"""Which items with few events get a warmed embedding: those groups for which validation shows a gain."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from upath import UPath

from recall_spark.models.two_tower import TwoTower
from recall_spark.models.warmer import Warmer
from recall_spark.retrieval.towers import Queries
from recall_spark.storage import write_atomically
from recall_spark.tables.catalogue import Catalogue, read_folder
from recall_spark.tables.layout import COUNTS, WARMER
from recall_spark.tables.manifests import Segment, Training
from recall_spark.tables.vocabulary import FIRST_ID
from recall_spark.training.checkpoint import Progress
from recall_spark.training.plan import Plan
from recall_spark.training.validation import DECIDING, Validator
from recall_spark.training.warming import Arrivals, fit_warmer, mean_row, warm_rows, with_rows

EARLIER_NIGHTS = 0.7


class ColdItems:
    def __init__(self, plan: Plan, model: TwoTower, catalogue: Catalogue, progress: Progress) -> None:
        self.plan, self.model, self.catalogue, self.progress = plan, model, catalogue, progress
        self.settings = plan.recipe.cold_start

    def choose(self, validator: Validator) -> None:
        """Call this before the model meets the validation events."""
        plan, model, progress = self.plan, self.model, self.progress
        if plan.arrivals is None:
            return
        warmer = self._fit() or (read_warmer(model, plan.warm_start.model) if plan.warm_start else None)
        if warmer is None:
            return
        progress.warmer, arrivals = warmer.state_dict(), self._arrivals("train")

        def score(groups: list[str]) -> float:
            with self._warmed("train", arrivals, groups):
                return validator.score(model).get(DECIDING, 0)

        # One night has few validation events, and its cold items may be warm already, so earlier nights count too.
        earlier = Training.read(plan.warm_start.root).warming_gains if plan.warm_start else {}
        baseline = score([])
        for name, items in self._groups("train", arrivals).items():
            has_items = self.catalogue.column("eligible")[items].any()
            gain = score([*progress.warmed, name]) - baseline if has_items else 0
            if has_items or name in earlier:
                progress.warming_gains[name] = gain + EARLIER_NIGHTS * earlier.get(name, 0)
            baseline += gain if name in progress.warmed else 0

    @contextmanager
    def warmed(self, segment: Segment, folder: UPath) -> Iterator[None]:
        """The model as it is to be saved in the folder, where the warmer joins it."""
        if self.progress.warmer:
            write_atomically(folder / WARMER, safetensors.torch.save(self.progress.warmer))
        groups = self.progress.warmed
        with self._warmed(segment, self._arrivals(segment) if groups else None, groups):
            yield

    def _fit(self) -> Warmer | None:
        recipe, users = self.plan.recipe, read_folder(self.plan.data.validation_users).sort_by("user")
        assert recipe.loss.temperature
        torch.manual_seed(recipe.seed)
        ends, counts = users["validation_start"].to_numpy(), self.catalogue.column(COUNTS["train"])
        crowd, _ = Queries.from_users(users).next_events(ends - 8, ends, most=8, allow_repeats=True)
        return fit_warmer(self.model, self._arrivals("train", replayed=True), counts, crowd, recipe.loss.temperature)

    @contextmanager
    def _warmed(self, segment: Segment, arrivals: Arrivals | None, groups: list[str]) -> Iterator[None]:
        model, counts = self.model, self.catalogue.column(COUNTS[segment])
        with with_rows(model, _unclicked(counts), mean_row(model, counts)):
            if arrivals is None or not groups:
                yield
                return
            members = self._groups(segment, arrivals)
            items = np.concatenate([members[name] for name in groups])
            with with_rows(model, items, warm_rows(model, _restore(model, self.progress.warmer), arrivals, items)):
                yield

    def _groups(self, segment: Segment, arrivals: Arrivals) -> dict[str, np.ndarray]:
        counts, log, cutoffs = self.catalogue.column(COUNTS[segment]), self.plan.dataset.log, self.plan.dataset.cutoffs
        ends = {"train": cutoffs.validation, "validation": cutoffs.test} if cutoffs else {}
        is_new = arrivals.are_new(counts, log.first_time, ends.get(segment, log.last_time), self.settings.events)
        is_cold = counts[arrivals.items] < self.settings.events
        return {
            "new": arrivals.items[is_cold & is_new],
            # An unlisted one is known only from a held-out click, and warming it would give that away.
            "unclicked": np.flatnonzero((counts == 0) & self.catalogue.column("listed")),
            "rare": arrivals.items[is_cold & ~is_new],
        }

    def _arrivals(self, segment: Segment, replayed: bool = False) -> Arrivals:
        assert self.plan.arrivals
        return Arrivals.read(self.plan.arrivals, self.model, segment, len(self.settings.phases), replayed)


def read_warmer(model: TwoTower, folder: UPath) -> Warmer | None:
    path = folder / WARMER
    return _restore(model, safetensors.torch.load(path.read_bytes())) if path.exists() else None


def _restore(model: TwoTower, state: dict[str, Tensor]) -> Warmer:
    warmer = Warmer(model.items.ids.embedding_dim, model.dimension)
    warmer.load_state_dict(state)
    return warmer.to(model.items.codes.device)


def _unclicked(counts: np.ndarray) -> np.ndarray:
    return np.flatnonzero(counts[FIRST_ID:] == 0) + FIRST_ID
