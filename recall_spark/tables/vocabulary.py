"""Users' own ids against the row numbers that models use. Ids are appended and never renumbered."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

PADDING = 0
UNKNOWN = 1
FIRST_ID = 2


class Vocabulary:
    def __init__(self, ids: Iterable[str] | pa.Array = ()) -> None:
        self.ids: pa.Array = _strings(ids)

    def __len__(self) -> int:
        """Rows in a table that this vocabulary indexes, padding and unknown included."""
        return FIRST_ID + len(self.ids)

    def __reduce__(self) -> tuple[type, tuple[pa.Array]]:
        return Vocabulary, (self.ids,)

    def extended(self, ids: Iterable[str] | pa.Array) -> "Vocabulary":
        """This vocabulary followed by the ids that it lacks, sorted so that input order does not matter."""
        offered = _strings(ids).drop_null().unique()
        new = offered.filter(self.encode(offered) == UNKNOWN).sort()
        return Vocabulary(pa.concat_arrays([self.ids, new]))

    def encode(self, ids: Iterable[str | None] | pa.Array) -> np.ndarray:
        """Row numbers: PADDING for a null, UNKNOWN for an id that is not in the vocabulary."""
        distinct = _strings(ids).dictionary_encode()
        found = self._positions.get_indexer(distinct.dictionary.to_numpy(zero_copy_only=False))
        rows = np.append(np.where(found < 0, UNKNOWN, found + FIRST_ID), PADDING).astype(np.int32)
        return rows[distinct.indices.fill_null(len(found)).to_numpy()]

    def decode(self, rows: np.ndarray) -> pa.Array:
        return self.ids.take(rows - FIRST_ID)

    @cached_property
    def _positions(self) -> pd.Index:
        # An index keeps its hash table between look-ups.
        return pd.Index(self.ids.to_numpy(zero_copy_only=False), dtype=object)


def _strings(ids: Iterable[str | None] | pa.Array) -> pa.Array:
    if isinstance(ids, pa.ChunkedArray):
        ids = ids.combine_chunks()
    return ids.cast(pa.string()) if isinstance(ids, pa.Array) else pa.array(list(ids), pa.string())
