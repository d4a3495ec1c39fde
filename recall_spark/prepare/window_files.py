"""One task's part of the training table, written straight from Arrow.

Windows are eight times the size of the events. Handing them to the JVM to shuffle and write cost four times as much.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from recall_spark.prepare.cutting import Cutter
from recall_spark.prepare.negatives import Drawer, FromDistribution
from recall_spark.tables.catalogue import write_table
from recall_spark.tables.layout import WindowsFolder, negatives_column
from recall_spark.tables.manifests import Segment
from recall_spark.tables.ragged import to_lists, to_matrix
from recall_spark.tables.vocabulary import PADDING

# Each file is one row group, which is Petastorm's unit of sharding and of memory.
ROWS_PER_FILE = 4_096
DRAWS_SCHEMA = "segment string, table string, item int, count bigint"
Segments = dict[Segment, tuple[Cutter, dict[str, Drawer]]]
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class WindowWriter:
    segments: Segments
    items: int
    is_warm: bool
    counts_targets: bool
    folder: WindowsFolder

    def write(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Write the windows of whole parts, and count their draws. A repeated task writes the same files again."""
        counts: dict[tuple[Segment, str], np.ndarray] = {}
        for batch in batches:
            for part, segment in itertools.product(batch["part"].unique().to_pylist(), self.segments):
                if pieces := list(self._cut(batch.filter(pc.field("part") == part), segment)):
                    columns = {name: np.concatenate([each.pop(name) for each in pieces]) for name in list(pieces[0])}
                    _write_files(columns, self.folder.segment(segment), part)
                    for name, items in self._counted(segment, columns):
                        counts[segment, name] = counts.get((segment, name), 0) + np.bincount(items, None, self.items)
        for (segment, name), counted in counts.items():
            items = np.flatnonzero(counted).astype(np.int32)
            names = {"segment": pa.repeat(segment, len(items)), "table": pa.repeat(name, len(items))}
            yield pa.record_batch({**names, "item": items, "count": counted[items]})

    def _cut(self, users: pa.RecordBatch, segment: Segment) -> Iterator[Columns]:
        validation, test = users["validation_start"].to_numpy(), users["test_start"].to_numpy()
        spans = {
            "train": (np.zeros_like(validation), validation),
            "validation": (users["unseen_start"].to_numpy() if self.is_warm else validation, test),
            "test": (test, users["items"].value_lengths().to_numpy()),
        }
        (cutter, drawers), profiles = self.segments[segment], to_matrix(users["profile"])
        for windows in cutter.cut(users, *spans[segment]):
            yield {
                "key": windows.keys.view(np.int64),
                "user": users["user"].to_numpy()[windows.owners],
                "profile": profiles[windows.owners],
                "items": windows.items,
                **{negatives_column(name): draw(windows) for name, draw in drawers.items()},
            }

    def _counted(self, segment: Segment, columns: Columns) -> Iterator[tuple[str, np.ndarray]]:
        """logQ comes from these counts: excluding users' own items makes popular ones rarer than their formula."""
        (cutter, drawers), items = self.segments[segment], columns["items"]
        yield "rows", np.full(len(items), PADDING)
        for name, drawer in drawers.items():
            if isinstance(drawer, FromDistribution):
                yield name, columns[negatives_column(name)].ravel()
        if self.counts_targets:
            yield "targets", items[:, -cutter.length :][items[:, -cutter.length - 1 : -1] != PADDING]


def _write_files(columns: Columns, folder: UPath, part: int) -> None:
    order = np.argsort(columns["key"])  # Keys are hashes, so this shuffles.
    for number, rows in enumerate(np.array_split(order, math.ceil(len(order) / ROWS_PER_FILE))):
        table = {name: each[rows] if each.ndim == 1 else to_lists(each[rows]) for name, each in columns.items()}
        write_table(pa.table(table), folder / f"part-{part:05}-{number:05}.parquet", use_dictionary=False)
