"""Finding an input's files and their layouts. No Spark here, so a mistake is reported at once."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import pyarrow.parquet as pq
from upath import UPath

from recall_spark.config.sources import Source
from recall_spark.errors import InputError
from recall_spark.reading.headers import HEAD_BYTES, TextLayout, find_layout, match_column, read_head, require_columns
from recall_spark.reading.quotes import holds_line_breaks, text_holds_line_breaks
from recall_spark.storage import locate

Format = Literal["parquet", "json", "json-array", "text"]
# Up to this size, looking through all of a source's quotes costs less than a Spark job would.
SMALL_BYTES = 32 << 20


@dataclass(frozen=True)
class Files:
    root: UPath
    """The folder below which `name=value` folders are partitions."""
    paths: list[UPath]
    format: Format
    bytes: int
    stamp: str
    """Changes whenever a file does."""
    layouts: dict[TextLayout, list[UPath]] = field(default_factory=dict)
    titles: dict[UPath, list[list[str]]] = field(default_factory=dict)
    """The lines down to the header, for files that do not start with it."""
    unchecked: list[UPath] = field(default_factory=list)
    """Files that are read by line, though only their start is known to have no quoted line break."""

    @property
    def partitions(self) -> list[str]:
        return re.findall(r"([^/=]+)=[^/]*/", self.paths[0].path.removeprefix(self.root.path))


def list_files(setting: str, uri: str) -> Files:
    location = locate(uri)
    root, entries = _list(location)
    if not entries:
        raise InputError(f"{setting}: no file with any content at {location}")
    paths = [location.with_segments(location.fs.unstrip_protocol(n) if location.protocol else n) for n in entries]
    if stray := next((path for path in paths if _suffix(path) != _suffix(paths[0])), None):
        raise InputError(
            f"{setting} holds different kinds of file, such as {paths[0].name} and {stray.name}: "
            "name one file, or use a glob"
        )
    stamp = hashlib.sha256(json.dumps(entries, sort_keys=True, default=str).encode()).hexdigest()
    return Files(root, paths, _format(paths[0]), sum(entry["size"] for entry in entries.values()), stamp)


def find_files(section: str, source: Source, needed: Sequence[str]) -> Files:
    """List a source's files, and check that they have the needed columns."""
    assert source.path is not None
    files = list_files(f"{section}.path", source.path)
    in_files = [name for name in needed if match_column(name, files.partitions) is None]
    if files.format == "parquet":
        require_columns(str(files.paths[0]), in_files, parquet_columns(files.paths[0]))
    return _with_layouts(section, source, files, in_files) if files.format == "text" else files


def parquet_columns(path: UPath) -> list[str]:
    with path.open("rb") as file:
        try:
            return pq.read_schema(file).names
        except ValueError as error:
            raise InputError(f"{path} is not a whole Parquet file: {error}") from error


def check_quotes(section: str, source: Source, files: Files, suspects: Collection[UPath]) -> Files:
    """Read the suspects to their ends, and mark those whose quoted fields hold line breaks."""
    layouts = defaultdict(list)
    for layout, paths in files.layouts.items():
        for path in paths:
            multiline = layout.multiline
            if path in suspects:
                options = {"compression": "infer", "encoding": source.encoding, "errors": "replace", "newline": ""}
                with path.fs.open(path.path, "rt", **options) as lines:
                    multiline = holds_line_breaks(section, path, lines, layout.separator, is_whole=True)
            layouts[replace(layout, multiline=multiline)].append(path)
    return replace(files, layouts=dict(layouts), unchecked=[])


def _with_layouts(section: str, source: Source, files: Files, needed: Sequence[str]) -> Files:
    layouts, unchecked = defaultdict(list), []
    titles: dict[UPath, list[list[str]]] = {}
    for path in files.paths:
        head, is_whole = read_head(path, source.encoding, SMALL_BYTES if files.bytes < SMALL_BYTES else HEAD_BYTES)
        layout, title = find_layout(section, source, path, head, needed)
        # Spark finds the ends of lines by their bytes, which fails in UTF-16.
        multiline = source.multiline if "a\n".encode(source.encoding).endswith(b"a\n") else True
        if multiline is None:
            multiline = text_holds_line_breaks(section, path, head, layout.separator, is_whole)
            unchecked += [] if multiline or is_whole else [path]
        layouts[replace(layout, multiline=multiline)].append(path)
        titles |= {path: title} if title else {}
    return replace(files, layouts=dict(layouts), titles=titles, unchecked=unchecked)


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
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is a zip archive or a spreadsheet: unpack it, or save it as CSV")
    if magic[:2] == b"\x1f\x8b" and not path.name.endswith(".gz"):
        raise InputError(f"{path} is gzipped, so its name must end in .gz")
    if magic == b"PAR1":
        return "parquet"
    if _suffix(path) not in (".json", ".jsonl", ".ndjson"):
        return "text"
    return "json-array" if read_head(path, "utf-8")[0].lstrip().startswith("[") else "json"
