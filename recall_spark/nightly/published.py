"""Finds the champion as applications do: by `current.json`, without MLflow or the lock."""

from typing import NamedTuple

from upath import UPath

from recall_spark.config.settings import Settings
from recall_spark.errors import RecallError
from recall_spark.nightly.records import Current
from recall_spark.nightly.workspace import Workspace
from recall_spark.storage import locate


class Published(NamedTuple):
    name: str
    version: int
    model: UPath
    users: UPath

    @property
    def title(self) -> str:
        return f"{self.name} version {self.version}"


def find_published(settings: Settings) -> Published:
    workspace = Workspace(locate(settings.output))
    current = Current.find(workspace.root)
    if current is None:
        raise RecallError(f"{workspace.root} has no champion yet: publish one with recall-spark run")
    for name, request in workspace.requests().items():
        if request.token == current.token:
            model, users = workspace.run(name).model, workspace.dataset(request.dataset).users
            return Published(current.model_name, current.model_version, model, users)
    raise RecallError(f"the champion, version {current.model_version}, has no run folder under {workspace.root}")
