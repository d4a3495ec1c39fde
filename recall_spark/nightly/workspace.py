"""The folders under `output`."""

import os
import uuid
from dataclasses import dataclass
from functools import cached_property

from upath import UPath

from recall_spark.errors import RecallError
from recall_spark.nightly.records import Current, Request
from recall_spark.publishing.version import Version
from recall_spark.storage import children, is_local
from recall_spark.tables.layout import DatasetFolder, RunFolder
from recall_spark.tables.manifests import Dataset, Evaluation, ModelCard


@dataclass(frozen=True)
class Champion:
    version: Version
    request: Request
    run: RunFolder
    data: DatasetFolder

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.read(self.data.root)

    @cached_property
    def card(self) -> ModelCard:
        return ModelCard.read(self.run.model)

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation.read(self.run.root)


@dataclass(frozen=True)
class Workspace:
    root: UPath

    @property
    def locks(self) -> UPath:
        return self.root / "locks"

    @property
    def rejected(self) -> UPath:
        return self.root / "rejected"

    @property
    def prepared(self) -> UPath:
        return self.root / "prepared"

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.root / "runs" / name)

    def dataset(self, name: str) -> DatasetFolder:
        return DatasetFolder(self.prepared / name)

    def requests(self) -> dict[str, Request]:
        found = {folder.name: Request.find(folder) for folder in children(self.root / "runs")}
        return {name: request for name, request in found.items() if request}

    def champion(self, version: Version) -> Champion:
        request = Request.find(self.run(version.folder).root) if version.folder else None
        if version.folder is None or request is None or request.token != version.token:
            raise RecallError(
                f"model version {version.number} has no run folder under {self.root}. If another job owns "
                "this model name, set mlflow.model; if the folder is lost, remove the alias 'champion'"
            )
        return Champion(version, request, self.run(version.folder), self.dataset(request.dataset))

    def point_to(self, champion: Champion) -> Current:
        """Send readers to the champion's recommendations, in one step that they cannot see half of."""
        target = champion.run.recommendations
        current = Current(
            token=champion.request.token,
            model_name=champion.version.model,
            model_version=champion.version.number,
            model_uri=champion.version.uri,
            recommendations=str(target),
            as_of=champion.request.as_of,
        )
        link, relative = (self.root / "recommendations").path, os.path.relpath(target.path, self.root.path)
        is_ours = is_local(self.root) and (os.path.islink(link) or not os.path.exists(link))
        if is_ours and os.path.realpath(link) != os.path.realpath(target.path):
            draft = (self.root / f".{uuid.uuid4().hex}").path
            os.symlink(relative, draft)
            os.replace(draft, link)
        return current if Current.find(self.root) == current else current.write(self.root)
