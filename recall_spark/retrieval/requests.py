"""What an application may ask of a model, checked before any work is done on it."""

import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from recall_spark.config.settings import MAX_K
from recall_spark.errors import InputError

MAX_LIST = 100_000
MAX_REQUESTS = 100_000
MAX_IDS = 10_000_000
MAX_ROWS = 10_000_000
LISTS = ("history", "exclude", "available")


class Request(NamedTuple):
    user_id: str | None = None
    history: list[str] | None = None
    """Oldest first. It replaces the user's stored history."""
    similar_to: str | None = None
    exclude: list[str] | None = None
    available: list[str] | None = None

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        # A misspelt `exclude` would otherwise be answered as if all were well.
        if unknown := [name for name in fields if name not in cls._fields]:
            raise InputError(f"{reprlib.repr(unknown[0])} is not a field of a request: use {', '.join(cls._fields)}")
        if fields.keys().isdisjoint(("user_id", "history", "similar_to")):
            raise InputError("a request needs a user_id, a history or both, or else similar_to")
        values: dict[str, Any] = {
            name: _ids(name, value) if name in LISTS else _id(name, value) for name, value in fields.items()
        }
        request = cls(**values)
        if request.similar_to is not None and (request.user_id is not None or request.history):
            raise InputError("similar_to asks about an item alone: leave out user_id and history")
        return request


def parse_requests(requests: Sequence[Mapping[str, Any]], k: int) -> list[Request]:
    check_size(len(requests), k)
    for fields in requests:
        if not isinstance(fields, Mapping):
            raise InputError(f'a request is an object such as {{"user_id": "7"}}, not {reprlib.repr(_plain(fields))}')
    if sum(len(value) for fields in requests for value in fields.values() if is_list(value)) > MAX_IDS:
        raise InputError(f"the lists of one call hold at most {MAX_IDS:,} ids in all")
    return [Request.parse(fields) for fields in requests]


def check_size(requests: int, k: int) -> None:
    if not 1 <= k <= MAX_K:
        raise InputError(f"k must be from 1 to {MAX_K:,}, not {k}")
    if not 1 <= requests <= MAX_REQUESTS:
        raise InputError(f"one call takes from 1 to {MAX_REQUESTS:,} requests, not {requests:,}")
    if requests * k > MAX_ROWS:
        raise InputError(f"one call returns at most {MAX_ROWS:,} rows, not {requests * k:,}")


def is_list(value: Any) -> bool:
    # MLflow turns JSON's single values into arrays without dimensions.
    return isinstance(value, list | tuple | pd.Series) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _ids(name: str, values: Any) -> list[str] | None:
    if not is_list(values):
        if _is_missing(_plain(values)):
            return None
        raise InputError(f"{name} must be a list of item ids, not {reprlib.repr(_plain(values))}")
    if len(values) > MAX_LIST:
        raise InputError(f"{name} holds at most {MAX_LIST:,} ids, not {len(values):,}")
    texts = (value if type(value) is str else _id(name, value) for value in _plain(values))
    return [text for text in texts if text is not None]


def _id(name: str, value: Any) -> str | None:
    value = _plain(value)
    if isinstance(value, str | numbers.Integral) and not isinstance(value, bool):
        return str(value)
    if _is_missing(value):
        return None
    # pandas turns whole numbers into floats where a column has gaps, which is exact up to 2**53.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    raise InputError(f"{name}: {reprlib.repr(value)} is not a usable id: send ids as strings")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _is_missing(value: Any) -> bool:
    return value is None or pd.isna(value) is True
