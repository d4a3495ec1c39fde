"""Finding a text file's separator and header, and a column by the user's name for it."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from upath import UPath

from recall_spark.config.sources import Source
from recall_spark.errors import InputError

SEPARATORS = ("::", "\t", ",", ";", "|")
HEAD_BYTES = 1 << 16
MAX_TITLE_LINES = 30
UNDECODABLE = "\ufffd"


@dataclass(frozen=True)
class TextLayout:
    separator: str
    columns: tuple[str, ...]
    has_header: bool
    is_padded: bool
    """A space follows every separator, and is no part of a value."""
    line_end: str
    multiline: bool = False


def read_head(path: UPath, encoding: str, size: int = HEAD_BYTES) -> tuple[str, bool]:
    """The start of a file's text, and whether that is all of it."""
    try:
        with path.fs.open(path.path, "rb", compression="infer") as file:
            head = file.read(size)
    except (EOFError, OSError) as error:
        # A compressed stream's own errors have no number; the system's may pass.
        if getattr(error, "errno", None):
            raise
        raise InputError(f"cannot read {path}: {error}") from error
    return head.decode(encoding, errors="replace").removeprefix("\ufeff"), len(head) < size


def first_lines(head: str, count: int = MAX_TITLE_LINES + 1) -> list[str]:
    return [line for line in re.split(r"[\r\n]+", head[:HEAD_BYTES], maxsplit=2 * count)[:count] if line.strip()]


def find_layout(
    section: str, source: Source, path: UPath, head: str, needed: Sequence[str]
) -> tuple[TextLayout, list[list[str]]]:
    """The layout, and where the header is not the first line, the lines down to it."""
    lines = first_lines(head) or [""]
    if "\0" in lines[0]:
        raise InputError(f"{path} is not {source.encoding} text: save it as UTF-8, or set {section}.encoding")
    width = len(source.columns) if source.columns else None

    def fit(place: tuple[int, str]) -> tuple[bool, int, int, int]:
        at, separator = place
        fields = split_line(lines[at], separator)
        names = set(map(plain_name, fields))
        return len(fields) == width, sum(plain_name(name) in names for name in needed), -at, len(fields)

    separators = [source.separator] if source.separator else SEPARATORS
    first = max(((0, separator) for separator in separators), key=fit)
    is_found = fit(first)[0] if width else fit(first)[1] == len(needed)
    at, separator = first if is_found else max(((at, s) for at in range(len(lines)) for s in separators), key=fit)
    fields = split_line(lines[at], separator)
    if source.columns is None:
        hint = f". Name the right one under [{section}]; for a file without a header set {section}.columns"
        hint += f"; see also {section}.{'encoding' if UNDECODABLE in lines[at] else 'separator'}"
        require_columns(str(path), needed, fields, hint)
    elif len(fields) != width:
        raise InputError(
            f"{section}.columns names {width} columns, and {path} starts with {len(fields)}: "
            f"check them and {section}.separator"
        )
    else:
        require_columns(f"{section}.columns", needed, source.columns)
    has_header = all(match_column(name, fields) is not None for name in needed)
    is_padded = len(fields) > 1 and lines[at].count(f"{separator} ") >= len(fields) - 1
    line_end = "\r" if re.match(r"[^\r\n]*\r+[^\r\n]", head) else "\n"
    layout = TextLayout(separator, tuple(source.columns or fields), has_header, is_padded, line_end)
    # Without a header nothing tells a title from a broken row, so it is left to be rejected as one.
    return layout, [split_line(line, separator) for line in lines[: at + 1]] if at and has_header else []


def split_line(line: str, separator: str) -> list[str]:
    if len(separator) > 1:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "), [])


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def match_column(name: str, columns: Sequence[str]) -> int | None:
    """Where a column stands, ignoring case, spaces, `_` and `-` unless they tell two columns apart."""
    for spelling in (str, lambda text: text.strip().casefold(), plain_name):
        matches = [at for at, column in enumerate(columns) if spelling(column) == spelling(name)]
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are called {name!r}: rename all but one")
        if matches:
            return matches[0]
    return None


def require_columns(origin: str, needed: Sequence[str], columns: Sequence[str], hint: str = "") -> None:
    for name in needed:
        if match_column(name, columns) is None:
            raise InputError(f"{origin} has no column {name!r}; its columns are {repr(list(columns))[:300]}{hint}")
