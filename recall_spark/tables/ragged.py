"""Lists of different lengths, such as users' histories, as flat NumPy arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from recall_spark.tables.vocabulary import PADDING


@dataclass(frozen=True)
class Ragged:
    """List `i` is `values[starts[i]:ends[i]]`. Lists may overlap, so taking and slicing copy no values."""

    values: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> Self:
        ends = np.cumsum(lengths, dtype=np.int64)
        return cls(values, ends - lengths, ends)

    @classmethod
    def from_arrow(cls, lists: pa.Array | pa.ChunkedArray) -> Self:
        if isinstance(lists, pa.ChunkedArray):
            lists = lists.combine_chunks()
        lengths = lists.value_lengths().fill_null(0).to_numpy()
        return cls.from_lengths(lists.flatten().to_numpy(zero_copy_only=False), lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: np.ndarray | slice) -> "Ragged":
        return Ragged(self.values, self.starts[rows], self.ends[rows])

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def at(self, row: int) -> np.ndarray:
        return self.values[self.starts[row] : self.ends[row]]

    def between(self, start: np.ndarray | int, end: np.ndarray) -> "Ragged":
        """Each list from position `start` up to position `end`."""
        return Ragged(self.values, self.starts + start, self.starts + end)

    def flatten(self) -> tuple[np.ndarray, np.ndarray]:
        """Every value, with the number of the list that it stands in."""
        rows, positions = enumerate_counts(self.lengths)
        return rows, self.values[self.starts[rows] + positions]

    def last(self, width: int) -> np.ndarray:
        """A matrix of each list's last `width` values, padded on the left."""
        places = self.ends[:, None] + np.arange(-width, 0)
        is_inside = places >= self.starts[:, None]
        matrix = np.full(places.shape, PADDING, self.values.dtype)
        matrix[is_inside] = self.values[places[is_inside]]
        return matrix

    def keeping(self, wanted: np.ndarray) -> "Ragged":
        """The same lists without the values at which the mask over `values` is false."""
        before = np.append(0, np.cumsum(wanted))
        return Ragged(self.values[wanted], before[self.starts], before[self.ends])

    def to_arrow(self) -> pa.Array:
        offsets = np.append(0, np.cumsum(self.lengths)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, self.flatten()[1])


class Membership:
    """Answers whether values stand in given lists, for many at once."""

    def __init__(self, lists: Ragged) -> None:
        self._lists = len(lists)
        self._keys = np.append(np.sort(self._key(*lists.flatten())), np.iinfo(np.int64).max)

    @property
    def sizes(self) -> np.ndarray:
        """The number of distinct values in each list."""
        distinct = self._keys[:-1][self._keys[:-1] != self._keys[1:]]
        return np.bincount(distinct >> 32, minlength=self._lists)

    def contains(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        keys = self._key(rows, values)
        return self._keys[np.searchsorted(self._keys, keys)] == keys

    @staticmethod
    def _key(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return (rows.astype(np.int64) << 32) | values.astype(np.int64)


def enumerate_counts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row `i` repeated `counts[i]` times, and beside it 0, 1, ... within each row."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


def to_matrix(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Lists of one length as a matrix."""
    values = Ragged.from_arrow(lists).values
    return values.reshape(len(lists), len(values) // max(len(lists), 1))


def to_lists(matrix: np.ndarray) -> pa.Array:
    """An array of two or more dimensions as nested Arrow lists."""
    rows, width = matrix.shape[:2]
    flat = matrix.reshape(rows * width, *matrix.shape[2:])
    offsets = np.arange(rows + 1, dtype=np.int32) * width
    return pa.ListArray.from_arrays(offsets, to_lists(flat) if flat.ndim > 1 else flat)
