"""Exact search. Like every search here, it gives each query k items, best first, then PADDING."""

from typing import NamedTuple

import numpy as np
import torch

from recall_spark.tables.ragged import Membership, Ragged
from recall_spark.tables.vocabulary import PADDING

SCORES_AT_ONCE = 1 << 22


class Ranking(NamedTuple):
    items: np.ndarray
    scores: np.ndarray

    @classmethod
    def empty(cls, queries: int, k: int) -> "Ranking":
        return cls(np.full((queries, k), PADDING, np.int32), np.full((queries, k), -np.inf, np.float32))


def merge(rankings: list[Ranking]) -> Ranking:
    """The lists of a user's interests as one list of that length, each item once, by its best score."""
    items, scores = (np.concatenate(parts, 1) for parts in zip(*rankings, strict=True))
    by_item = np.lexsort((-scores, items))
    items, scores = np.take_along_axis(items, by_item, 1), np.take_along_axis(scores, by_item, 1)
    scores[:, 1:][items[:, 1:] == items[:, :-1]] = -np.inf
    best = np.argsort(-scores, stable=True)[:, : rankings[0].items.shape[1]]
    items, scores = np.take_along_axis(items, best, 1), np.take_along_axis(scores, best, 1)
    return Ranking(np.where(np.isfinite(scores), items, PADDING), scores)


class ExactSearch:
    def __init__(self, vectors: np.ndarray, eligible: np.ndarray) -> None:
        self._vectors = torch.from_numpy(vectors)
        self._penalty = torch.from_numpy(np.where(eligible, 0, -np.inf).astype(np.float32))

    def search(self, queries: np.ndarray, k: int, excluded: Ragged | None) -> Ranking:
        if queries.ndim == 3:
            return merge([self.search(interest, k, excluded) for interest in queries.swapaxes(0, 1)])
        ranking = Ranking.empty(len(queries), k)
        width, step = min(k, len(self._vectors)), max(32, SCORES_AT_ONCE // len(self._vectors))
        for start in range(0, len(queries), step):
            rows = slice(start, start + step)
            scores = torch.addmm(self._penalty, torch.from_numpy(queries[rows]), self._vectors.T)
            if excluded is not None:
                scores.numpy()[excluded[rows].flatten()] = -np.inf
            ranking.scores[rows, :width], ranking.items[rows, :width] = scores.topk(width)
        ranking.items[~np.isfinite(ranking.scores)] = PADDING
        return ranking


class MostPopular:
    """The baseline, and the answer for a user about whom nothing is known."""

    def __init__(self, counts: np.ndarray, eligible: np.ndarray) -> None:
        order = np.argsort(-counts, kind="stable")
        self._order = order[eligible[order]].astype(np.int32)
        self._shares = (counts / max(counts.sum(), 1)).astype(np.float32)

    def search(self, queries: int, k: int, excluded: Ragged | None) -> Ranking:
        depths = np.full(queries, k) + (0 if excluded is None else excluded.lengths)
        ends = np.minimum(depths, len(self._order))
        rows, items = Ragged(self._order, np.zeros_like(ends), ends).flatten()
        if excluded is not None:
            allowed = ~Membership(excluded).contains(rows, items)
            rows, items = rows[allowed], items[allowed]
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        rows, places, items = (array[places < k] for array in (rows, places, items))
        ranking = Ranking.empty(queries, k)
        ranking.items[rows, places], ranking.scores[rows, places] = items, self._shares[items]
        return ranking
