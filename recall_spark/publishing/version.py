"""A registered model version, in terms that need no MLflow import."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Version:
    model: str
    number: int
    folder: str | None
    """The name of its run folder; None for a version that something else registered."""
    token: str | None
    predecessor: int | None
    run_id: str
    uri: str
