"""Approximate search with Annoy, tuned against exact search."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import numpy as np
from annoy import AnnoyIndex
from upath import UPath

from recall_spark.config.settings import Index
from recall_spark.errors import RecallError
from recall_spark.retrieval.exact import Ranking, merge
from recall_spark.storage import as_local_file, copy
from recall_spark.tables.manifests import IndexCard
from recall_spark.tables.ragged import Ragged
from recall_spark.tables.vocabulary import PADDING

INDEX = "items.ann"
# On unit vectors this ranks as the inner product does, and Annoy's own "dot" has poor recall.
METRIC: Final = "angular"
GROWTH = 1.4


class AnnoySearch:
    def __init__(self, index: AnnoyIndex, eligible: np.ndarray, search_k: int) -> None:
        self._index, self.search_k = index, search_k
        self._items = np.flatnonzero(eligible).astype(np.int32)

    @classmethod
    def build(cls, vectors: np.ndarray, eligible: np.ndarray, trees: int, seed: int) -> "AnnoySearch":
        index = AnnoyIndex(vectors.shape[1], METRIC)
        index.set_seed(seed % 2**30 + 1)
        for number, vector in enumerate(vectors[eligible]):
            index.add_item(number, vector.tolist())
        # Each thread has its own seed, so a count that followed the machine would change the trees.
        index.build(trees, n_jobs=4)
        return cls(index, eligible, search_k=0)

    @classmethod
    def read(cls, folder: UPath, dimension: int, eligible: np.ndarray) -> "AnnoySearch":
        index = AnnoyIndex(dimension, METRIC)
        with as_local_file(folder / INDEX) as path:
            index.load(path, prefault=True)
        return cls(index, eligible, IndexCard.read(folder).search_k)

    def write(self, folder: UPath) -> None:
        with TemporaryDirectory() as scratch:
            self._index.save(str(Path(scratch, INDEX)))
            copy(Path(scratch, INDEX), folder / INDEX)

    def search(self, queries: np.ndarray, k: int, excluded: Ragged | None) -> Ranking:
        if queries.ndim == 3:
            return merge([self.search(interest, k, excluded) for interest in queries.swapaxes(0, 1)])
        ranking = Ranking.empty(len(queries), k)
        for row, query in enumerate(queries):
            seen = set() if excluded is None else set(excluded.at(row).tolist())
            items, distances = self._nearest(query.tolist(), k, seen)
            ranking.items[row, : len(items)] = items
            ranking.scores[row, : len(items)] = 1 - distances**2 / 2
        return ranking

    def tune(self, queries: np.ndarray, excluded: Ragged | None, exact: Ranking, settings: Index) -> IndexCard:
        """Search ever wider until the recall is reached with three standard errors to spare."""
        k, exhaustive = exact.items.shape[1], settings.trees * len(self._items)
        widest = min(settings.max_search_k or exhaustive, exhaustive)
        self.search_k = min(settings.trees * k // 2 + 1, widest)
        while True:
            found = self.search(queries, k, excluded).items
            shares = np.array([_share_found(*lists) for lists in zip(exact.items, found, strict=True)])
            recall, error = shares.mean(), shares.std() / len(shares) ** 0.5
            if recall - 3 * error >= settings.recall or self.search_k == widest:
                break
            self.search_k = min(math.ceil(self.search_k * GROWTH), widest)
        if recall < settings.recall:
            raise RecallError(
                f"the Annoy index finds {recall:.1%} of the exact top {k} at search_k {widest}, short of "
                f"index.recall = {settings.recall}, so nothing is published: raise index.max_search_k"
            )
        return IndexCard(trees=settings.trees, search_k=self.search_k, recall=recall)

    def _nearest(self, query: list[float], k: int, seen: set[int]) -> tuple[np.ndarray, np.ndarray]:
        search_k, depth = self.search_k, min(k + len(seen), len(self._items))
        while True:
            numbers, distances = self._index.get_nns_by_vector(query, depth, search_k, include_distances=True)
            items = self._items[numbers]
            allowed = [place for place, item in enumerate(items.tolist()) if item not in seen][:k]
            # The leaves visited may hold too few unseen items to fill the list.
            if len(allowed) == k or len(items) == depth:
                return items[allowed], np.array(distances, np.float32)[allowed]
            search_k *= 2


def _share_found(exact: np.ndarray, found: np.ndarray) -> float:
    wanted = set(exact.tolist()) - {PADDING}
    return len(wanted.intersection(found.tolist())) / len(wanted) if wanted else 1.0
