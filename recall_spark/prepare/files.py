"""Finding an input's files and their headers. No Spark here, so a mistake is reported at once."""

import csv
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow.parquet as pq
from upath import UPath

from recall_spark.config.sources import Source
from recall_spark.errors import InputError
from recall_spark.storage import locate

Format = Literal["parquet", "json", "text"]
SEPARATORS = ("::", "\t", ",", ";", "|")
HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class TextLayout:
    separator: str
    columns: tuple[str, ...]
    has_header: bool


@dataclass(frozen=True)
class Files:
    root: UPath
    """The folder below which `name=value` folders are partitions."""
    paths: list[UPath]
    format: Format
    layouts: dict[TextLayout, list[UPath]]
    bytes: int
    stamp: str
    """Changes whenever a file does."""


def find_files(section: str, source: Source, needed: Sequence[str]) -> Files:
    """List a source's files, and check that they have the needed columns."""
    assert source.path is not None
    location = locate(source.path)
    root, entries = _list(location)
    if not entries:
        raise InputError(f"{section}.path: no file with any content at {location}")
    paths = [location.with_segments(location.fs.unstrip_protocol(n) if location.protocol else n) for n in entries]
    kind = _format(paths[0])
    if stray := next((path for path in paths if _suffix(path) != _suffix(paths[0])), None):
        raise InputError(
            f"{section}.path holds different kinds of file, such as {paths[0].name} and {stray.name}: "
            "name one file, or use a glob"
        )
    partitions = re.findall(r"([^/=]+)=[^/]*/", paths[0].path.removeprefix(root.path))
    in_files = [name for name in needed if match_column(name, partitions) is None]
    layouts = defaultdict(list)
    if kind == "text":
        for path in paths:
            layouts[_text_layout(section, source, path, in_files)].append(path)
    elif kind == "parquet":
        with paths[0].open("rb") as file:
            try:
                columns = pq.read_schema(file).names
            except ValueError as error:
                raise InputError(f"{paths[0]} is not a whole Parquet file: {error}") from error
        require_columns(str(paths[0]), in_files, columns)
    stamp = hashlib.sha256(json.dumps(entries, sort_keys=True, default=str).encode()).hexdigest()
    return Files(root, paths, kind, dict(layouts), sum(entry["size"] for entry in entries.values()), stamp)


def match_column(name: str, columns: Sequence[str]) -> int | None:
    """Where a column stands, ignoring case and surrounding spaces unless they tell two columns apart."""
    matches = [at for at, column in enumerate(columns) if column == name] or [
        at for at, column in enumerate(columns) if column.strip().casefold() == name.strip().casefold()
    ]
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are called {name!r}: rename all but one")
    return matches[0] if matches else None


def require_columns(origin: str, needed: Sequence[str], columns: Sequence[str], hint: str = "") -> None:
    for name in needed:
        if match_column(name, columns) is None:
            raise InputError(f"{origin} has no column {name!r}; its columns are {repr(list(columns))[:300]}{hint}")


def _list(location: UPath) -> tuple[UPath, dict[str, dict]]:
    fs = location.fs
    if fs.isfile(location.path):
        root, found = location.parent, {location.path: fs.info(location.path)}
    else:
        root, found = location, {}
        while not root.exists() and re.search(r"[*?\[]", root.path):
            root = root.parent
        for match in [location.path] if root == location else fs.glob(location.path):
            found |= fs.find(match, detail=True)
        # Hadoop's convention for markers and unfinished files.
        hidden = re.compile(r"/(\.|_(?![^/]*=))")
        found = {name: entry for name, entry in found.items() if not hidden.search(name.removeprefix(root.path))}
    # A link's own size and times say nothing of its target's.
    resolved = {name: fs.info(name) if entry.get("islink") else entry for name, entry in sorted(found.items())}
    return root, {name: entry for name, entry in resolved.items() if entry["size"]}


def _suffix(path: UPath) -> str:
    suffix = re.search(r"\.[a-z]+$", re.sub(r"\.(gz|bz2)$", "", path.name.lower()))
    return suffix[0] if suffix else ""


def _format(path: UPath) -> Format:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PK\x03\x04":
        raise InputError(f"{path} is a zip archive or a spreadsheet: unpack it, or save it as CSV")
    if magic == b"PAR1":
        return "parquet"
    return "json" if _suffix(path) in (".json", ".jsonl", ".ndjson") else "text"


def _text_layout(section: str, source: Source, path: UPath, needed: Sequence[str]) -> TextLayout:
    with path.fs.open(path.path, "rb", compression="infer") as file:
        head = file.read(HEAD_BYTES).decode(source.encoding, errors="replace")
    line = next((line for line in head.removeprefix("\ufeff").splitlines() if line.strip()), "")
    if "\0" in line:
        raise InputError(f"{path} is not {source.encoding} text: save it as UTF-8")

    def fit(separator: str) -> tuple[int, int]:
        fields = _split(line, separator)
        if source.columns:
            return len(fields) == len(source.columns), len(fields)
        return sum(match_column(name, fields) is not None for name in needed), len(fields)

    separator = source.separator or max(SEPARATORS, key=fit)
    fields = _split(line, separator)
    if source.columns is None:
        hint = f". For a file without a header set {section}.columns; see also {section}.separator"
        require_columns(str(path), needed, fields, hint)
        return TextLayout(separator, tuple(fields), has_header=True)
    if len(fields) != len(source.columns):
        raise InputError(
            f"{section}.columns names {len(source.columns)} columns, and {path} starts with {len(fields)}: "
            f"check them and {section}.separator"
        )
    require_columns(f"{section}.columns", needed, source.columns)
    return TextLayout(separator, tuple(source.columns), all(match_column(n, fields) is not None for n in needed))


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator), []) if len(separator) == 1 else line.split(separator)
