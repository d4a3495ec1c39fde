"""One executor's part of an evaluation."""

import numpy as np
import pyarrow as pa
from upath import UPath

from recall_spark.retrieval.exact import Ranking
from recall_spark.retrieval.metrics import ranking_metrics
from recall_spark.retrieval.retriever import Retriever
from recall_spark.retrieval.towers import Queries
from recall_spark.scoring.groups import Groups
from recall_spark.scoring.tally import Tally
from recall_spark.tables.ragged import Membership, Ragged
from recall_spark.tables.vocabulary import UNKNOWN

TRIAL_EVENTS_PER_USER = 20


class Scorer:
    def __init__(self, model: UPath, rival: UPath | None, cutoffs: list[int], trial_k: int, groups: Groups) -> None:
        self.model, self.rival = Retriever(model), Retriever(rival) if rival else None
        self.cutoffs, self.trial_k, self.tally = cutoffs, trial_k, Tally()
        if self.rival:
            # Or the champion would win by offering what has since sold out.
            self.rival.eligible &= self.model.eligible[: len(self.rival.eligible)]
        self.groups = groups
        self.item_groups = groups.of_items(self.model.catalogue.column(self.model.card.popularity))
        self.allow_repeats = self.model.card.recommend.allow_repeats

    def add(self, users: pa.RecordBatch) -> None:
        everything = Queries.from_users(users)
        starts, ends = np.maximum(users["test_start"].to_numpy(), 1), everything.histories.lengths
        self._add_lists(everything.until(starts), everything.histories.between(starts, ends))

        queries, targets = everything.next_events(starts, ends, TRIAL_EVENTS_PER_USER, self.allow_repeats)
        if len(queries):
            hits = self._hits(self.model, queries, targets)
            popular = self.model.popular.search(len(queries), self.trial_k, self.model.excluded(queries))
            self.tally.add_values("trial", _by_user(queries, hits))
            self.tally.add_values("trial_over_popular", _by_user(queries, hits - _hit(popular, targets)))
        if self.rival:
            self._add_rival(self.rival, users, everything, np.maximum(starts, users["unseen_start"].to_numpy()))

    def _add_lists(self, queries: Queries, targets: Ragged) -> None:
        """One list a user, made before the test events and scored against all of them."""
        model, k, excluded = self.model, self.cutoffs[-1], self.model.excluded(queries)
        owners, items = targets.flatten()
        repeats = np.bincount(owners, Membership(queries.histories).contains(owners, items))
        self.tally.add_values("repeat_share", repeats / targets.lengths)
        vectors = model.user_vectors(queries)
        in_full = {
            "": model.exact.search(vectors, k, excluded),
            "popular_": model.popular.search(len(queries), k, excluded),
        }
        other, seen = ("filtered_", queries.histories) if self.allow_repeats else ("unfiltered_", None)
        hits_only = {
            other: model.exact.search(vectors, k, seen),
            f"popular_{other}": model.popular.search(len(queries), k, seen),
            "annoy_": model.annoy.search(vectors, k, excluded),
        }
        for prefix, ranking in (in_full | hits_only).items():
            for name, values in ranking_metrics(ranking.items, targets, self.cutoffs).items():
                if prefix in in_full or name.startswith("hit"):
                    self.tally.add_values(prefix + name, values)
        for prefix, ranking in in_full.items():
            self._add_groups(prefix, ranking, queries, targets)
            for cutoff in self.cutoffs:
                self.tally.add_items(f"{prefix}coverage_at_{cutoff}", ranking.items[:, :cutoff].ravel())

    def _add_groups(self, prefix: str, ranking: Ranking, queries: Queries, targets: Ragged) -> None:
        """The same lists, scored on only some of the targets or users."""
        parts = {name: targets.keeping(is_in[targets.values]) for name, is_in in self.item_groups.items()}
        for name, is_in in self.groups.of_users(queries.histories.lengths).items():
            parts[name] = targets.between(0, targets.lengths * is_in)
        for group, part in parts.items():
            if not prefix:
                self.tally.add_values(f"{group}_share", part.lengths / targets.lengths)
            is_scored = part.lengths > 0
            if is_scored.any():
                for name, values in ranking_metrics(ranking.items[is_scored], part[is_scored], self.cutoffs).items():
                    if name.startswith("hit"):
                        self.tally.add_values(f"{prefix}{group}_{name}", values)

    def _add_rival(self, rival: Retriever, users: pa.RecordBatch, everything: Queries, starts: np.ndarray) -> None:
        ends, known = everything.histories.lengths, rival.card.architecture
        queries, targets = everything.next_events(starts, ends, TRIAL_EVENTS_PER_USER, self.allow_repeats)
        if not len(queries):
            return
        order = np.argsort(everything.users)
        rows = order[np.searchsorted(everything.users, queries.users, sorter=order)]
        as_rival_knows = Queries(
            queries.histories.keeping(queries.histories.values < known.item_rows),
            np.where(queries.users < known.user_rows, queries.users, UNKNOWN),
            known.user_features.fill(users["rival_profile"])[rows],
        )
        lead = self._hits(self.model, queries, targets) - self._hits(rival, as_rival_knows, targets)
        self.tally.add_values("trial_over_champion", _by_user(queries, lead))

    def _hits(self, retriever: Retriever, queries: Queries, targets: Ragged) -> np.ndarray:
        excluded = None if self.allow_repeats else queries.histories
        return _hit(retriever.exact.search(retriever.user_vectors(queries), self.trial_k, excluded), targets)


def _hit(ranking: Ranking, targets: Ragged) -> np.ndarray:
    return (ranking.items == targets.last(1)).any(1).astype(float)


def _by_user(queries: Queries, values: np.ndarray) -> np.ndarray:
    """One user's events are far from independent, so each user counts once."""
    _, groups = np.unique(queries.users, return_inverse=True)
    return np.bincount(groups, values) / np.bincount(groups)
