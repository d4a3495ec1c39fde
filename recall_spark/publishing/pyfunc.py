"""What MLflow loads from a bundle. Stored bundles name this module, so it keeps its name."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from recall_spark.errors import InputError
from recall_spark.retrieval.recommender import Recommender
from recall_spark.retrieval.requests import LISTS, Request, check_size, is_list
from recall_spark.storage import locate


class PyfuncRecommender:
    def __init__(self, recommender: Recommender) -> None:
        self.recommender = recommender

    def get_raw_model(self) -> Recommender:
        """MLflow's hook for reaching what a model wraps."""
        return self.recommender

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """One request, a list of them, or a table of them as a DataFrame or by columns."""
        try:
            return self.recommender.answer(_as_requests(model_input), (params or {}).get("k"))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error


def _load_pyfunc(path: str) -> PyfuncRecommender:
    folder = locate(path)
    recommender = Recommender(folder, folder / "users")
    recommender.warm_up()
    return PyfuncRecommender(recommender)


def _as_requests(given: Any) -> Sequence[Mapping[str, Any]]:
    if isinstance(given, pd.DataFrame):
        check_size(len(given), 1)
        # As objects, or a column of floats would round the long integer ids beside it.
        names, rows = given.columns.tolist(), given.to_numpy(object).tolist()
        return [dict(zip(names, row, strict=True)) for row in rows]
    if isinstance(given, Mapping):
        return _from_columns(given) if any(_is_column(*field) for field in given.items()) else [given]
    if is_list(given):
        return given
    raise InputError(f"send a request, a list of them or a table, not {reprlib.repr(given)}")


def _is_column(name: str, value: Any) -> bool:
    if not is_list(value) or name not in Request._fields:
        return False
    return name not in LISTS or any(map(is_list, value))


def _from_columns(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    if len(columns) > 1 and any(isinstance(values, np.ndarray) for values in columns.values()):
        # This is how MLflow's server hands `instances` over, having forgotten which request held which field.
        raise InputError("send requests with several fields as a list under `inputs`, or as `dataframe_records`")
    lengths = {len(values) if is_list(values) else -1 for values in columns.values()}
    if len(lengths) > 1:
        raise InputError(f"the columns {', '.join(map(str, columns))} must each hold one value for every request")
    check_size(lengths.pop(), 1)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
