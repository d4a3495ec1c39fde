"""What MLflow loads from a bundle. Stored bundles name this module, so it keeps its name."""

from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from recall_spark.errors import InputError
from recall_spark.retrieval.recommender import Recommender
from recall_spark.storage import locate


class PyfuncRecommender:
    def __init__(self, recommender: Recommender) -> None:
        self.recommender = recommender

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """One request a row, with `user_id`, `history` or both."""
        try:
            requests = _as_frame(model_input)
            user_ids, histories = (_column(requests, name) for name in ("user_id", "history"))
            return self.recommender.recommend(user_ids, histories, (params or {}).get("k"))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error


def _load_pyfunc(path: str) -> PyfuncRecommender:
    folder = locate(path)
    return PyfuncRecommender(Recommender(folder, folder / "users"))


def _as_frame(model_input: Any) -> pd.DataFrame:
    if isinstance(model_input, dict) and not _is_list(model_input.get("user_id")):
        history = model_input.get("history", [])
        if not (_is_list(history) and any(map(_is_list, history))):
            model_input = [model_input]
    try:
        requests = pd.DataFrame(model_input, dtype=object)
    except (TypeError, ValueError) as error:
        raise InputError(f"the request is not a table: {error}") from error
    if not {"user_id", "history"} & set(requests.columns):
        raise InputError("a request needs a user_id, a history or both")
    return requests


def _is_list(value: Any) -> bool:
    return pd.api.types.is_list_like(value) and getattr(value, "ndim", 1) > 0


def _column(requests: pd.DataFrame, name: str) -> list[Any]:
    if name not in requests:
        return [None] * len(requests)
    # JSON requests bring single values as arrays without dimensions.
    values = (value.tolist() if hasattr(value, "tolist") else value for value in requests[name])
    return [None if pd.isna(value) is True else value for value in values]
