"""Exact search. Like every search here, it gives each query k items, best first, then PADDING."""

from typing import NamedTuple

import numpy as np
import torch

from recall_spark.tables.ragged import Membership, Ragged
from recall_spark.tables.vocabulary import PADDING

SCORES_AT_ONCE = 1 << 21
# With fewer, reading the item vectors takes longer than multiplying them.
FEWEST_QUERIES_AT_ONCE = 64
GROUP = 16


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
        items = np.flatnonzero(eligible)
        # At least one spare column, which takes the exclusions of items that are not eligible anyway.
        self._items = np.pad(items, (0, GROUP - len(items) % GROUP), constant_values=PADDING).astype(np.int32)
        self._vectors, self._count = torch.from_numpy(vectors[self._items]), len(items)
        self._columns = np.where(eligible, np.cumsum(eligible) - 1, len(items))

    def search(self, queries: np.ndarray, k: int, excluded: Ragged | None) -> Ranking:
        if queries.ndim == 3:
            return merge([self.search(interest, k, excluded) for interest in queries.swapaxes(0, 1)])
        ranking = Ranking.empty(len(queries), k)
        width, step = min(k, len(self._items)), max(FEWEST_QUERIES_AT_ONCE, SCORES_AT_ONCE // len(self._items))
        buffer = torch.empty(min(step, len(queries)), len(self._items))
        for start in range(0, len(queries), step):
            rows = slice(start, start + step)
            scores = torch.mm(torch.from_numpy(queries[rows]), self._vectors.T, out=buffer[: len(queries[rows])])
            scores[:, self._count :] = -np.inf
            if excluded is not None:
                owners, items = excluded[rows].flatten()
                is_known = items < len(self._columns)
                scores.numpy()[owners[is_known], self._columns[items[is_known]]] = -np.inf
            ranking.scores[rows, :width], columns = _top(scores, width)
            ranking.items[rows, :width] = self._items[columns]
        ranking.items[~np.isfinite(ranking.scores)] = PADDING
        return ranking


def _top(scores: torch.Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The top k lie in the k groups with the highest maxima, and maxima cost a tenth of what selection does."""
    groups = scores.shape[1] // GROUP
    if groups < 4 * k:
        best, columns = scores.topk(k)
        return best.numpy(), columns.numpy()
    chosen = scores.view(len(scores), GROUP, groups).amax(1).topk(k, sorted=False).indices
    candidates = (chosen[:, None] + groups * torch.arange(GROUP)[:, None]).flatten(1)
    best, places = scores.gather(1, candidates).topk(k)
    return best.numpy(), candidates.gather(1, places).numpy()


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
