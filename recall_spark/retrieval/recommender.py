"""A published model as applications use it: ids in, ids out, and no Java."""

import numbers
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from upath import UPath

from recall_spark.config.settings import MAX_K
from recall_spark.errors import InputError
from recall_spark.retrieval.retriever import Retriever
from recall_spark.retrieval.towers import Queries
from recall_spark.tables.catalogue import read_folder
from recall_spark.tables.ragged import Ragged
from recall_spark.tables.vocabulary import FIRST_ID, UNKNOWN, Vocabulary

MAX_REQUEST_ROWS = 10_000_000
ID_TYPES = {"string": pa.string(), "int": pa.int32(), "bigint": pa.int64()}


class Recommender:
    def __init__(self, model: UPath, users: UPath) -> None:
        self.retriever = Retriever(model)
        self._users_folder = users

    def recommend(
        self, user_ids: Sequence[Any], histories: Sequence[Sequence[Any] | None], k: int | None = None
    ) -> pd.DataFrame:
        """Answer requests that each give a user id, a history (oldest first), or both.

        A history replaces the stored one. A request with nothing that the model knows gets popular items.
        """
        retriever, card = self.retriever, self.retriever.card
        k = card.recommend.k if k is None else k
        if not 1 <= k <= MAX_K:
            raise InputError(f"k must be from 1 to {MAX_K:,}, not {k}")
        if not 1 <= len(user_ids) * k <= MAX_REQUEST_ROWS:
            raise InputError(f"one call returns from 1 to {MAX_REQUEST_ROWS:,} rows, not {len(user_ids) * k:,}")
        ids = pa.array(map(_id_text, user_ids), pa.string())
        queries = self._queries(ids, histories)
        ranking = retriever.search(queries, k, "request")
        is_blank = queries.histories.lengths == 0
        if is_blank.any():
            ranking.items[is_blank], ranking.scores[is_blank] = retriever.popular.search(1, k, None)
        requests, columns = retriever.rows(ranking)
        columns["item_id"] = columns["item_id"].cast(ID_TYPES[card.item_id_type])
        return pd.DataFrame(
            {
                "request": requests,
                "user_id": np.array([None if pd.isna(given) else given for given in user_ids], object)[requests],
                **{name: column.to_numpy(zero_copy_only=False) for name, column in columns.items()},
                "source": np.where(is_blank, "popular", "model")[requests],
            }
        )

    def _queries(self, ids: pa.Array, histories: Sequence[Sequence[Any] | None]) -> Queries:
        vocabulary, stored = self._users
        rows = vocabulary.encode(ids) - FIRST_ID
        is_known = rows >= 0
        profiles = self.retriever.card.architecture.user_features.unknown(len(rows))
        profiles[is_known] = stored.profiles[rows[is_known]]
        lists = [
            stored.histories.at(row) if history is None and row >= 0 else self._known_items(history)
            for row, history in zip(rows, histories, strict=True)
        ]
        joined = Ragged.from_lengths(np.concatenate(lists), np.array([len(items) for items in lists]))
        return Queries(joined, np.where(is_known, stored.users[rows.clip(0)], UNKNOWN), profiles)

    def _known_items(self, history: Sequence[Any] | None) -> np.ndarray:
        if history is None:
            return np.empty(0, np.int32)
        if not isinstance(history, list | tuple | np.ndarray):
            raise InputError(f"a history must be a list of item ids, not {history!r}")
        items = self.retriever.catalogue.vocabulary.encode(map(_id_text, history))
        return items[items >= FIRST_ID]

    @cached_property
    def _users(self) -> tuple[Vocabulary, Queries]:
        table = read_folder(self._users_folder, ["user_id", "user", "items", "profile"])
        return Vocabulary(table["user_id"]), Queries.from_users(table)


def _id_text(value: Any) -> str | None:
    if isinstance(value, str | numbers.Integral):
        return str(value)
    if pd.isna(value) is True:
        return None
    # pandas turns whole numbers into floats where a column has gaps, which is exact up to 2**53.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    raise InputError(f"{value!r} is not a usable id: send ids as strings")
