"""What the job writes down about each run, and what it answers its caller."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel

from recall_spark.config.settings import Model
from recall_spark.storage import Manifest
from recall_spark.tables.manifests import Stage

Status = Literal["promoted", "refused", "backfill", "superseded"]
Purpose = Literal["train", "warm"]


class Request(Manifest):
    """Written first: it marks a run folder as the job's own."""

    filename = "run.json"

    token: str
    """Ties the folder to its MLflow run and model version."""
    created: datetime
    as_of: date | None
    settings: dict[str, Any]
    model: Model
    """As the user set it, before anything was derived."""
    stamp: str | None
    """The settings and the input files' sizes and times, to recognise a repeat without Spark."""
    parent: str | None
    """The run folder of the champion, as last trained, when this run began."""
    dataset: str
    purpose: Purpose = "train"


class Recommended(Stage):
    filename = "recommendations.json"


class Verdict(BaseModel):
    status: Status
    reasons: list[str]


class Current(Manifest):
    """Tells readers where the champion and its recommendations are."""

    filename = "current.json"

    model_name: str
    model_version: int
    model_uri: str
    recommendations: str
    token: str
    as_of: date | None


class Result(Manifest):
    """A stage leaves the later stages' fields empty. The last writes this, to mark the run as finished."""

    filename = "result.json"

    run: str
    counts: dict[str, int]
    rejected_rows: int
    tables: dict[str, str]
    warm_start: bool
    seconds: dict[str, float]
    metrics: dict[str, float] = {}
    tracking_uri: str | None = None
    model_name: str | None = None
    model_uri: str | None = None
    model_version: int | None = None
    promoted: bool = False
    gate: Verdict | None = None
    recommendations: str | None = None
    report: str | None = None
    repeated: bool = False
