"""Moves the champion back by hand."""

from recall_spark.config.settings import Settings
from recall_spark.errors import RecallError
from recall_spark.nightly.lease import Lease
from recall_spark.nightly.records import Current
from recall_spark.nightly.workspace import Workspace
from recall_spark.publishing.registry import Registry
from recall_spark.storage import locate


def roll_back(settings: Settings, to: int | None = None) -> Current:
    """Make the champion's predecessor, or the given version, the champion, with its recommendations."""
    workspace = Workspace(locate(settings.output))
    with Lease(workspace.locks, settings.lock):
        registry = Registry(settings)
        current = registry.champion()
        number = to or (current.predecessor if current else None)
        if number is None:
            raise RecallError(f"the model {registry.model!r} has no earlier champion to roll back to")
        version = registry.version(number)
        if version is None:
            raise RecallError(f"the model {registry.model!r} has no version {number}; retention may have pruned it")
        champion = workspace.champion(version)
        # Going back keeps the older chain, so that a second rollback goes further back.
        registry.crown(version, current if current and number > current.number else None)
        return workspace.point_to(champion)
