"""Lists as single binary cells. Spark moves a cell whole, whereas it would convert a list value by value."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from recall_spark.tables.ragged import Ragged

# No UTF-8 text holds this byte.
BETWEEN_TEXTS = b"\xff"


def pack_texts(texts: pa.Array, lengths: np.ndarray) -> pa.Array:
    """One cell for each run of so many texts. No run may be empty."""
    return pc.binary_join(pa.ListArray.from_arrays(_offsets(lengths), texts.cast(pa.binary())), BETWEEN_TEXTS)


def unpack_texts(cells: pa.Array) -> pa.Array:
    """All the cells' texts, one after the other. A null holds none."""
    return pc.split_pattern(cells, BETWEEN_TEXTS).flatten().cast(pa.string())


def pack_numbers(numbers: np.ndarray, lengths: np.ndarray) -> pa.Array:
    buffers = [None, _offsets(lengths * numbers.itemsize).buffers()[1], pa.py_buffer(numbers)]
    return pa.Array.from_buffers(pa.binary(), len(lengths), buffers)


def unpack_numbers(cells: pa.Array, dtype: DTypeLike = np.float64) -> Ragged:
    cells = cells.fill_null(b"")
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells), b"")[0]
    numbers = np.frombuffer(joined.as_buffer(), dtype)
    return Ragged.from_lengths(numbers, pc.binary_length(cells).to_numpy() // numbers.itemsize)


def _offsets(lengths: np.ndarray) -> pa.Array:
    return pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
