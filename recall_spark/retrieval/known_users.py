"""The users whose histories and profiles a model was published with."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from recall_spark.retrieval.towers import Queries
from recall_spark.tables.streaming import SERVED_USERS, stream_users


class KnownUsers:
    def __init__(self, folder: UPath, only: Collection[str] | None = None) -> None:
        """`only` spares a caller with one question from holding everybody."""
        batches = stream_users(folder)
        if only is not None:
            wanted = pa.array(only, pa.string())
            batches = (batch.filter(pc.is_in(batch["user_id"], wanted)) for batch in batches)
        table = pa.Table.from_batches(batches, SERVED_USERS)
        self._rows = dict(zip(table["user_id"].to_pylist(), range(len(table)), strict=True))
        self._stored = Queries.from_users(table)

    def find(self, user_id: str | None) -> tuple[np.ndarray, int, np.ndarray] | None:
        """A user's history, number and profile."""
        row, stored = self._rows.get(user_id), self._stored
        return None if row is None else (stored.histories.at(row), stored.users[row], stored.profiles[row])
