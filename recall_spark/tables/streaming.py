"""Tables of any size, a few rows at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from recall_spark.storage import parquet_files

BUFFER_BYTES = 1 << 20
# All that serving needs of the `users` table.
SERVED_USERS = pa.schema(
    {"user_id": pa.string(), "user": pa.int32(), "items": pa.list_(pa.int32()), "profile": pa.list_(pa.int32())}
)


def read_batches(
    files: Iterable[UPath], columns: list[str] | None = None, rows: int = 16_384
) -> Iterator[pa.RecordBatch]:
    """Reads little further than the caller does. By default, Parquet and object stores both read far ahead."""
    for path in files:
        with path.fs.open(path.path, "rb", block_size=BUFFER_BYTES) as file:
            parquet = pq.ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False)
            yield from parquet.iter_batches(rows, columns=columns, use_threads=False)


def write_batches(batches: Iterator[pa.Table | pa.RecordBatch], path: Path) -> None:
    first = next(batches)
    # Trying a dictionary on ids and vectors that seldom repeat only costs time.
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        for batch in chain([first], batches):
            writer.write(batch)


def stream_users(folder: UPath) -> Iterator[pa.RecordBatch]:
    return (batch.cast(SERVED_USERS) for batch in read_batches(parquet_files(folder), SERVED_USERS.names))
