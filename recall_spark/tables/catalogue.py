"""The items: small enough to be held whole by the driver, each rank and the served model."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from recall_spark.storage import parquet_files, write_atomically
from recall_spark.tables.layout import ITEMS
from recall_spark.tables.ragged import to_matrix
from recall_spark.tables.vocabulary import FIRST_ID, Vocabulary


class Catalogue:
    def __init__(self, table: pa.Table) -> None:
        self.table = table

    @classmethod
    def read(cls, folder: UPath) -> "Catalogue":
        return cls(read_table(folder / ITEMS))

    def write(self, folder: UPath) -> None:
        write_table(self.table, folder / ITEMS)

    def __len__(self) -> int:
        return FIRST_ID + len(self.table)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.table["item_id"])

    def column(self, name: str) -> np.ndarray:
        """A column indexed by item number: zero for padding and unknown."""
        column = self.table[name]
        values = to_matrix(column) if pa.types.is_list(column.type) else column.to_numpy()
        return np.concatenate([np.zeros((FIRST_ID, *values.shape[1:]), values.dtype), values])


def read_table(path: UPath, columns: list[str] | None = None) -> pa.Table:
    with path.open("rb") as file:
        return pq.ParquetFile(file).read(columns)


def read_folder(folder: UPath, columns: list[str] | None = None) -> pa.Table:
    """A whole table that Spark wrote."""
    return pa.concat_tables(read_table(file, columns) for file in parquet_files(folder))


def write_table(table: pa.Table, path: UPath, use_dictionary: bool = True) -> None:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, use_dictionary=use_dictionary)
    write_atomically(path, buffer.getvalue().to_pybytes())
