"""Petastorm's own reader on a current PyArrow.

Petastorm imports modules and dataset classes that PyArrow has removed. This supplies the few parts of
them that it uses, inside Petastorm alone: `pyarrow.parquet` stays untouched.
"""

import importlib
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

REMOVED = {"pyarrow.filesystem": "LocalFileSystem", "pyarrow.hdfs": "HadoopFileSystem"}
DATASET_USERS = ("petastorm.reader", "petastorm.arrow_reader_worker", "petastorm.etl.dataset_metadata")


@dataclass
class _Piece:
    """A whole file, where Petastorm expects a row group."""

    path: str
    open_file_func: Callable[[str], Any]
    partition_keys: tuple = ()

    def get_metadata(self) -> pq.FileMetaData:
        with self.open_file_func(self.path) as file:
            return pq.read_metadata(file)

    def read(self, columns: Iterable[str], partitions: None) -> pa.Table:
        with self.open_file_func(self.path) as file:
            return pq.ParquetFile(file).read(list(columns), use_threads=False)


class _Dataset:
    metadata = common_metadata = partitions = None

    def __init__(self, paths: list[str], filesystem: AbstractFileSystem, **_: Any) -> None:
        self.fs = filesystem
        self.pieces = [_Piece(unquote(path[1:]), filesystem.open) for path in paths]


def as_url(path: str) -> str:
    """A path on the reader's `filesystem`, wrapped so that it survives Petastorm's URL parsing."""
    return "file:///" + quote(path, safe="")


@cache
def bridged_petastorm() -> ModuleType:
    importlib.import_module("setuptools")  # From Python 3.12 on, it provides distutils.
    stand_ins = {name: ModuleType(name) for name in REMOVED if name not in sys.modules}
    for name, module in stand_ins.items():
        setattr(module, REMOVED[name], type(REMOVED[name], (), {}))
    sys.modules.update(stand_ins)
    try:
        petastorm = importlib.import_module("petastorm")
    finally:
        for name in stand_ins:
            del sys.modules[name]
    for name in DATASET_USERS:
        vars(sys.modules[name])["pq"] = SimpleNamespace(ParquetDataset=_Dataset)
    # Looking for row groups, every rank would open every file before each epoch.
    petastorm.etl.dataset_metadata.load_row_groups = lambda dataset: dataset.pieces
    return petastorm
