"""The first rows of a log about which nothing is known, as text. No Spark here."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from recall_spark.errors import InputError
from recall_spark.reading.files import list_files, parquet_columns
from recall_spark.reading.headers import MAX_TITLE_LINES, SEPARATORS, read_head, split_line

SAMPLED_BYTES = 1 << 20
SAMPLED_ROWS = 5_000
NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?")
DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d|\d\d?[ -][A-Za-z]{3,9}[ -]\d\d|[A-Za-z]{3,9} \d\d?, \d{4}")


@dataclass(frozen=True)
class Sample:
    names: list[str]
    columns: list[list[str]]
    """Each column's values, with an empty text for a missing one."""
    has_header: bool = True
    separator: str | None = None


def sample_log(uri: str) -> Sample:
    files = list_files("the log", uri)
    path = files.paths[0]
    if files.format == "text":
        return _from_text(path)
    records = _parquet_records(path) if files.format == "parquet" else _json_records(path)
    if not records:
        raise InputError(f"{path} has no rows that can be read")
    names = list(dict.fromkeys(name for record in records for name in record))
    return Sample(names, [[_as_text(record.get(name)) for record in records] for name in names])


def _from_text(path: UPath) -> Sample:
    head, is_whole = read_head(path, "utf-8", SAMPLED_BYTES)
    if "\0" in head[:100]:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8")
    lines = [line for line in re.split(r"[\r\n]+", head)[: None if is_whole else -1] if line.strip()][:SAMPLED_ROWS]

    def usual_width(separator: str) -> tuple[int, int]:
        """How many lines share one number of fields, and that number."""
        widths = Counter(len(split_line(line, separator)) for line in lines[: 4 * MAX_TITLE_LINES])
        return max(((count, width) for width, count in widths.items() if width >= 3), default=(0, 0))

    separator = max(SEPARATORS, key=usual_width)
    # Dates and titles hold spaces too, so a space is the last resort.
    separator = separator if usual_width(separator)[0] else " "
    if not (width := usual_width(separator)[1]):
        raise InputError(f"{path} does not have three columns, for a user, an item and a time")
    rows = [[cell.strip() for cell in row] for line in lines if len(row := split_line(line, separator)) == width]
    # A title fills fewer cells than the header below it does.
    filled = [sum(map(bool, row)) for row in rows[:MAX_TITLE_LINES]]
    names = [at for at, row in enumerate(rows[:MAX_TITLE_LINES]) if not any(map(_is_data, row))]
    header = max(names, key=lambda at: filled[at], default=None)
    if header is None or filled[header] < max(3, max(filled) - 1):
        return Sample([f"column_{at + 1}" for at in range(width)], _transposed(rows), False, separator)
    if not rows[header + 1 :]:
        raise InputError(f"{path} has no rows below its header")
    return Sample(rows[header], _transposed(rows[header + 1 :]), True, separator)


def _is_data(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or DATE.match(cell))


def _transposed(rows: list[list[str]]) -> list[list[str]]:
    return [list(column) for column in zip(*filter(any, rows), strict=True)]


def _parquet_records(path: UPath) -> list[dict[str, Any]]:
    parquet_columns(path)
    with path.open("rb") as file:
        batch = next(pq.ParquetFile(file).iter_batches(SAMPLED_ROWS), None)
    return pa.Table.from_batches([batch]).to_pylist() if batch else []


def _json_records(path: UPath) -> list[dict[str, Any]]:
    """The objects of JSON Lines or of an array, up to the one that the sample cuts short."""
    head, _ = read_head(path, "utf-8", SAMPLED_BYTES)
    records: list[dict[str, Any]] = []
    decoder, end = json.JSONDecoder(), 0
    with suppress(json.JSONDecodeError):
        while len(records) < SAMPLED_ROWS and (start := head.find("{", end)) >= 0:
            record, end = decoder.raw_decode(head, start)
            records.append(record)
    return records


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return _as_text(value[0]) if value else ""
    if isinstance(value, datetime):
        return value.isoformat()
    return "" if value is None or isinstance(value, dict) else str(value)
