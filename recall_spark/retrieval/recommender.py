"""A published model as applications use it: ids in, ids out, and no Java."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks
from upath import UPath

from recall_spark.retrieval.exact import Ranking
from recall_spark.retrieval.known_users import KnownUsers
from recall_spark.retrieval.requests import Request, parse_requests
from recall_spark.retrieval.retriever import Retriever
from recall_spark.retrieval.towers import Queries
from recall_spark.tables.ragged import Ragged
from recall_spark.tables.vocabulary import FIRST_ID, PADDING, UNKNOWN

ID_TYPES = {"string": pa.string(), "int": pa.int32(), "bigint": pa.int64()}
COLUMNS = pd.Index(["request", "user_id", "item_id", "score", "rank", "source"])
NO_ITEMS = np.empty(0, np.int32)


class Recommender:
    """Safe to share between threads."""

    def __init__(self, model: UPath, users: UPath, only_users: Collection[str] | None = None) -> None:
        self.retriever = retriever = Retriever(model)
        self.users = KnownUsers(users, only_users)
        self._unknown_profile = retriever.card.architecture.user_features.unknown(1)[0]
        ids, id_type = retriever.catalogue.vocabulary.ids, retriever.card.item_id_type
        texts = ids.to_numpy(zero_copy_only=False)
        # For the few ids of one request, a dictionary is many times quicker than the vocabulary's arrays.
        self._numbers = dict(zip(texts, range(FIRST_ID, FIRST_ID + len(texts)), strict=True))
        self._item_ids = texts if id_type == "string" else ids.cast(ID_TYPES[id_type]).to_numpy()

    def recommend(
        self, user_ids: Sequence[Any], histories: Sequence[Sequence[Any] | None], k: int | None = None, **lists: Any
    ) -> pd.DataFrame:
        """For each user id, history or both. `exclude` and `available` lists apply to all of them."""
        pairs = zip(user_ids, histories, strict=True)
        return self.answer([{"user_id": user_id, "history": history, **lists} for user_id, history in pairs], k)

    def similar(self, item_ids: Sequence[Any], k: int | None = None, **lists: Any) -> pd.DataFrame:
        """The items nearest to each item, never itself. `exclude` and `available` lists apply to all of them."""
        return self.answer([{"similar_to": item_id, **lists} for item_id in item_ids], k)

    def answer(self, requests: Sequence[Mapping[str, Any]], k: int | None = None) -> pd.DataFrame:
        """Each mapping has fields of a `Request`. One with nothing that the model knows gets popular items."""
        k = self.retriever.card.recommend.k if k is None else k
        parsed = parse_requests(requests, k)
        ranking, sources = self._rank(parsed, k)
        rows, places = np.nonzero(ranking.items != PADDING)
        user_ids = np.array([request.user_id for request in parsed], object)
        columns = [
            rows,
            user_ids[rows],
            self._item_ids[ranking.items[rows, places] - FIRST_ID],
            ranking.scores[rows, places],
            (places + 1).astype(np.int32),
            sources[rows],
        ]
        return _frame(columns)

    def warm_up(self) -> None:
        """Load all that any request may need, so that the first waits no longer than the rest."""
        retriever, item_id = self.retriever, self._item_ids[0]
        _ = retriever.exact, retriever.popularity
        self.answer([{"history": [item_id]}, {"similar_to": item_id}, {"user_id": None}])

    def numbers(self, item_ids: Sequence[str] | None) -> np.ndarray:
        """The numbers of those items that the model knows."""
        if not item_ids:
            return NO_ITEMS
        return np.array([number for number in map(self._numbers.get, item_ids) if number], np.int32)

    def titles(self, item_ids: Iterable[Any]) -> list[str | None]:
        titles, numbers = self.retriever.catalogue.table["title"], (self._numbers.get(str(each)) for each in item_ids)
        return [titles[number - FIRST_ID].as_py() if number else None for number in numbers]

    def _rank(self, requests: list[Request], k: int) -> tuple[Ranking, np.ndarray]:
        retriever = self.retriever
        subjects = [self._subject(request) for request in requests]
        sources = [
            "popular" if not len(items) else "model" if request.similar_to is None else "similar"
            for request, (items, _, _) in zip(requests, subjects, strict=True)
        ]
        # Requests of one source are searched together, unless they bring their own candidates.
        groups: dict[tuple[str, int | None], list[int]] = {}
        for row, (request, source) in enumerate(zip(requests, sources, strict=True)):
            groups.setdefault((source, None if request.available is None else row), []).append(row)

        ranking = Ranking.empty(len(requests), k)
        for (source, alone), rows in groups.items():
            histories, users, profiles = zip(*(subjects[row] for row in rows), strict=True)
            may_repeat = source == "model" and retriever.card.recommend.allow_repeats
            excluded = _ragged(
                [
                    np.concatenate([NO_ITEMS if may_repeat else history, self.numbers(requests[row].exclude)])
                    for row, history in zip(rows, histories, strict=True)
                ]
            )
            vectors = None
            if source == "model":
                vectors = retriever.user_vectors(Queries(_ragged(histories), np.array(users), np.array(profiles)))
            elif source == "similar":
                vectors = retriever.item_vectors[np.concatenate(histories)]
            if alone is not None:
                candidates = np.setdiff1d(self.numbers(requests[alone].available), excluded.values)
                found = retriever.search_among(vectors, k, candidates)
            elif vectors is None:
                found = retriever.popular.search(len(rows), k, excluded)
            else:
                found = retriever.nearest(vectors, k, excluded, "request")
            ranking.items[rows], ranking.scores[rows] = found
        return ranking, np.array(sources, object)

    def _subject(self, request: Request) -> tuple[np.ndarray, int, np.ndarray]:
        """The items that a request starts from, with its user's number and profile."""
        items, user, profile = self.users.find(request.user_id) or (NO_ITEMS, UNKNOWN, self._unknown_profile)
        given = request.history if request.similar_to is None else [request.similar_to]
        return items if given is None else self.numbers(given), user, profile


def _ragged(lists: Sequence[np.ndarray]) -> Ragged:
    return Ragged.from_lengths(np.concatenate(lists), np.array([len(items) for items in lists]))


def _frame(columns: list[np.ndarray]) -> pd.DataFrame:
    # The usual constructor takes as long as a search, and turns an absent user id into NaN, which is not JSON.
    index = pd.RangeIndex(len(columns[0]))
    blocks = [(column[None], np.array([place])) for place, column in enumerate(columns)]
    return create_dataframe_from_blocks(blocks, index, COLUMNS)
