"""The ids of the items that are never recommended."""

import pyarrow as pa

from recall_spark.config.settings import Settings
from recall_spark.errors import InputError
from recall_spark.reading.headers import SEPARATORS, UNDECODABLE, match_column, split_line
from recall_spark.storage import locate
from recall_spark.tables.catalogue import read_table

SETTING = "recommend.exclude_path"


def read_excluded(settings: Settings) -> list[str]:
    ids = [str(each) for each in settings.recommend.exclude]
    if uri := settings.recommend.exclude_path:
        names = [name for name in (settings.items and settings.items.id, settings.events.item) if name]
        try:
            ids += _from_parquet(uri, names) if uri.endswith(".parquet") else _from_text(uri, names)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{SETTING}: cannot read {uri}: {error}") from error
    return sorted(set(ids))


def _from_parquet(uri: str, names: list[str]) -> list[str]:
    table = read_table(locate(uri))
    place = 0 if table.num_columns == 1 else _place(names, table.column_names)
    if place is None:
        raise InputError(f"{SETTING}: {uri} has no column {names[0]!r}")
    return table.column(place).drop_null().cast(pa.string()).to_pylist()


def _from_text(uri: str, names: list[str]) -> list[str]:
    """One id a line, or the item column of a file with a header."""
    path = locate(uri)
    with path.fs.open(path.path, "rt", compression="infer", encoding="utf-8-sig", errors="replace") as file:
        lines = [line.strip("\n") for line in file if line.strip()]
    if any(UNDECODABLE in line or "\0" in line for line in lines):
        raise InputError(f"{SETTING}: {uri} is not UTF-8 text")
    # A header of one column fits any separator, so the commonest goes first.
    for separator in (",", *SEPARATORS) if lines else ():
        if (place := _place(names, split_line(lines[0], separator))) is not None:
            cells = (split_line(line, separator)[place : place + 1] for line in lines[1:])
            return [cell for found in cells for cell in found if cell.strip()]
    if lines and any(all(len(split_line(line, separator)) > 1 for line in lines) for separator in ",;\t"):
        raise InputError(f"{SETTING}: {uri} has several columns, and none is called {names[0]!r}")
    return [split_line(line.strip(), "\x1f")[0] for line in lines]


def _place(names: list[str], columns: list[str]) -> int | None:
    return next((place for name in names if (place := match_column(name, columns)) is not None), None)
