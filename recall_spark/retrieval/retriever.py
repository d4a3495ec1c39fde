"""A model folder, opened: towers, items and searches, all in item numbers."""

from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
from upath import UPath

from recall_spark.models.building import build_towers
from recall_spark.retrieval import towers
from recall_spark.retrieval.annoy_index import AnnoySearch
from recall_spark.retrieval.exact import ExactSearch, MostPopular, Ranking
from recall_spark.retrieval.towers import Queries
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.manifests import IndexCard, ModelCard
from recall_spark.tables.ragged import Ragged
from recall_spark.tables.vocabulary import PADDING

Use = Literal["batch", "request"]

# Annoy spends about as long on one candidate as exact search does on this many items.
ITEMS_PER_CANDIDATE = {"batch": 30, "request": 5}


class Retriever:
    def __init__(self, folder: UPath) -> None:
        self.folder = folder
        self.card = ModelCard.read(folder)
        self.catalogue = Catalogue.read(folder)
        self.eligible = self.catalogue.column("eligible")
        self.model = build_towers(self.card.architecture, self.catalogue.column("features"))
        self.model.load_state_dict(towers.read_weights(folder))
        self.model.eval()

    @cached_property
    def item_vectors(self) -> np.ndarray:
        return towers.item_vectors(self.model)

    @cached_property
    def exact(self) -> ExactSearch:
        return ExactSearch(self.item_vectors, self.eligible)

    @cached_property
    def annoy(self) -> AnnoySearch:
        assert self.card.architecture.model.dimension
        return AnnoySearch.read(self.folder, self.card.architecture.model.dimension, self.eligible)

    @cached_property
    def popular(self) -> MostPopular:
        return MostPopular(self.catalogue.column(self.card.popularity), self.eligible)

    @cached_property
    def popularity(self) -> np.ndarray:
        """Each item's share of the clicks."""
        counts = self.catalogue.column(self.card.popularity)
        return (counts / max(counts.sum(), 1)).astype(np.float32)

    def user_vectors(self, queries: Queries) -> np.ndarray:
        return towers.user_vectors(self.model, queries)

    def excluded(self, queries: Queries) -> Ragged | None:
        return None if self.card.recommend.allow_repeats else queries.histories

    def search(self, queries: Queries, k: int, use: Use) -> Ranking:
        """The top k for each query, under the model's settings."""
        return self.nearest(self.user_vectors(queries), k, self.excluded(queries), use)

    def nearest(self, vectors: np.ndarray, k: int, excluded: Ragged | None, use: Use) -> Ranking:
        # The index's recall is only known for lists up to the length that it was tuned for.
        use_annoy = k <= self.card.recommend.k and self._prefers_annoy[use]
        return (self.annoy if use_annoy else self.exact).search(vectors, k, excluded)

    def search_among(self, vectors: np.ndarray | None, k: int, candidates: np.ndarray) -> Ranking:
        """One query's exact top k of the candidates, or without a query the most popular of them."""
        # Padding keeps its number, so that a short list still ends in it.
        items = np.append(PADDING, candidates)
        if vectors is None:
            found = MostPopular(self.popularity[items], self.eligible[items]).search(1, k, None)
            return Ranking(items[found.items], self.popularity[items[found.items]])
        found = ExactSearch(self.item_vectors[items], self.eligible[items]).search(vectors, k, None)
        return Ranking(items[found.items], found.scores)

    def rows(self, ranking: Ranking) -> tuple[np.ndarray, dict[str, pa.Array]]:
        """A ranking as one row an item, in the user's own ids, with the query that each row answers."""
        queries, places = np.nonzero(ranking.items != PADDING)
        return queries, {
            "item_id": self.catalogue.vocabulary.decode(ranking.items[queries, places]),
            "score": pa.array(ranking.scores[queries, places]),
            "rank": pa.array(places + 1, pa.int32()),
        }

    @cached_property
    def _prefers_annoy(self) -> dict[str, bool]:
        choice, search_k = self.card.recommend.search, IndexCard.read(self.folder).search_k
        return {
            use: len(self.catalogue) > cost * search_k if choice == "auto" else choice == "annoy"
            for use, cost in ITEMS_PER_CANDIDATE.items()
        }
