"""A few real rows for the report, read from the heads of tables that may be of any size."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from recall_spark.storage import parquet_files
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.streaming import read_batches
from recall_spark.tables.vocabulary import FIRST_ID

USERS, ITEMS_SHOWN, REJECTS_PER_PROBLEM = 4, 8, 3
# Enough to hold two of the longest lists.
LIST_ROWS = 20_000
USERS_AT_ONCE, USERS_SEARCHED = 4_096, 1_000_000


class Example(NamedTuple):
    user_id: str
    events: int
    latest: list[str]
    """Titles, the latest first."""
    recommended: list[str]


def example_users(users: UPath, recommendations: UPath, catalogue: Catalogue) -> list[Example]:
    lists = next(read_batches(parquet_files(recommendations), rows=LIST_ROWS), None)
    if lists is None:
        return []
    lists = lists.filter(pc.field("rank") <= ITEMS_SHOWN).sort_by("rank")
    owners, items = (lists[name].cast(pa.string()) for name in ("user_id", "item_id"))
    candidates = catalogue.table.filter(pc.is_in(catalogue.table["item_id"], items))
    titles = dict(zip(candidates["item_id"].to_pylist(), _titles(candidates), strict=True))
    return [
        Example(
            user["user_id"],
            len(user["items"]),
            _titles(catalogue.table.take([item - FIRST_ID for item in user["items"][: -ITEMS_SHOWN - 1 : -1]])),
            [titles[item] for item in items.filter(pc.equal(owners, user["user_id"])).to_pylist()],
        )
        for user in islice(_find_users(users, owners.unique()), USERS)
    ]


def example_rejects(folder: UPath) -> list[list[str]]:
    """A header and the first few rows with each problem."""
    batch = next(read_batches(parquet_files(folder), rows=1_000), None)
    if batch is None:
        return []
    rows, seen = [[name.replace("_", " ") for name in batch.column_names]], Counter[str]()
    for row in batch.to_pylist():
        seen[row["problem"]] += 1
        if seen[row["problem"]] <= REJECTS_PER_PROBLEM:
            rows.append(["" if value is None else _shortened(str(value)) for value in row.values()])
    return rows


def _find_users(folder: UPath, ids: pa.Array) -> Iterator[dict[str, Any]]:
    # Spark reads the largest file first, so the first lists are usually those of its first users.
    files = sorted(parquet_files(folder), key=lambda file: -file.stat().st_size)
    for batch in islice(read_batches(files, ["user_id", "items"], USERS_AT_ONCE), USERS_SEARCHED // USERS_AT_ONCE):
        yield from batch.filter(pc.is_in(batch["user_id"], ids))[:USERS].to_pylist()


def _titles(items: pa.Table) -> list[str]:
    return [_shortened(item["title"] or item["item_id"]) for item in items.select(["item_id", "title"]).to_pylist()]


def _shortened(text: str, most: int = 120) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
