"""The job's view of MLflow. Every write can be repeated after a crash without leaving a second copy."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities import Metric, Param, Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from sqlalchemy.exc import SQLAlchemyError
from upath import UPath

from recall_spark.config.settings import Settings
from recall_spark.errors import ConfigError, RecallError, redact
from recall_spark.publishing.bundle import build_bundle
from recall_spark.publishing.version import Version
from recall_spark.storage import is_local, locate
from recall_spark.tables.layout import REPORT
from recall_spark.tables.manifests import Epoch

CHAMPION = "champion"
FOLDER_TAG, TOKEN_TAG, PREDECESSOR_TAG = ("recall_spark_folder", "recall_spark_token", "recall_spark_predecessor")
ARTIFACT = "model"


class Registry:
    def __init__(self, settings: Settings) -> None:
        output = locate(settings.output)
        uri = settings.mlflow.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        if not uri and not is_local(output):
            raise ConfigError("SQLite cannot live on remote storage: with this output, set mlflow.tracking_uri")
        self._uri = uri or f"sqlite:///{quote(output.path, safe='/ ')}/mlflow.db"
        self.uri = redact(self._uri)
        self.model = settings.mlflow.model or re.sub(r"[^\w.-]+", "-", output.name) or "recall"
        self._experiment = settings.mlflow.experiment or self.model
        # A server decides where artifacts go. A bare database would put them under the working directory.
        is_database = re.match(r"(sqlite|postgresql|mysql|mssql)\b", self._uri)
        self._artifacts = (output / "artifacts").as_uri() if is_database else None
        with self._explained():
            self._client = MlflowClient(self._uri, self._uri)
            self._client.get_experiment_by_name(self._experiment)

    def champion(self) -> Version | None:
        number = self._aliases().get(CHAMPION)
        return None if number is None else self.version(int(number))

    def aliased(self) -> set[int]:
        return {int(number) for number in self._aliases().values()}

    def version(self, number: int) -> Version | None:
        with self._explained(ignoring="RESOURCE_DOES_NOT_EXIST"):
            return self._describe(self._client.get_model_version(self.model, str(number)))
        return None

    def find(self, token: str) -> Version | None:
        with self._explained():
            found = self._client.search_model_versions(f"tags.{TOKEN_TAG} = '{token}'")
        # A copy under another model's name has the same tags.
        return next((self._describe(version) for version in found if version.name == self.model), None)

    def open_run(self, name: str, token: str, parent: str | None = None) -> Run:
        """The MLflow run that carries this token, created if need be."""
        with self._explained():
            experiment = self._client.get_experiment_by_name(self._experiment)
            number = (
                experiment.experiment_id
                if experiment
                else self._client.create_experiment(self._experiment, self._artifacts)
            )
            found = self._client.search_runs([number], f"tags.{TOKEN_TAG} = '{token}'")
            tags = {TOKEN_TAG: token} | ({"mlflow.parentRunId": parent} if parent else {})
            return found[0] if found else self._client.create_run(number, tags=tags, run_name=name)

    def log(self, run_id: str, settings: Mapping[str, Any], metrics: Mapping[str, float], curve: list[Epoch]) -> None:
        now = int(time.time() * 1000)
        points = [Metric(name, value, now, 0) for name, value in metrics.items()]
        for step, epoch in enumerate(curve, 1):
            values = {"loss": epoch.loss} | {f"validation_{name}": value for name, value in epoch.validation.items()}
            points += [Metric(name, value, now, step) for name, value in values.items()]
        with self._explained():
            self._client.log_batch(
                run_id, points, [Param(re.sub(r"[^\w. -]", "_", key), str(value)) for key, value in settings.items()]
            )

    def attach(self, run_id: str, name: str, text: str) -> None:
        with self._explained():
            self._client.log_text(run_id, text, name)

    def close_run(self, run_id: str, tags: Mapping[str, str]) -> None:
        with self._explained():
            for name, value in tags.items():
                self._client.set_tag(run_id, name, value)
            self._client.set_terminated(run_id)

    def register(self, run: Run, folder: str, token: str, model: UPath, users: UPath) -> Version:
        """The version is created after the last file is in place, so no reader meets half a model."""
        with self._explained(ignoring="RESOURCE_ALREADY_EXISTS"):
            self._client.create_registered_model(self.model)
        with self._explained(), build_bundle(model, users) as bundle:
            self._client.log_artifacts(run.info.run_id, str(bundle), ARTIFACT)
            source, tags = f"{run.info.artifact_uri}/{ARTIFACT}", {FOLDER_TAG: folder, TOKEN_TAG: token}
            return self._describe(self._client.create_model_version(self.model, source, run.info.run_id, tags))

    @contextmanager
    def fetch(self, uri: str) -> Iterator[Path]:
        """A temporary local copy of any model that MLflow can name."""
        with TemporaryDirectory() as scratch:
            with self._explained():
                # MLflow would look a registered model up in its global registry, not in this job's.
                if named := re.fullmatch(r"models:/([^/@]+)([/@])(.+)", uri):
                    look_up = (
                        self._client.get_model_version if named[2] == "/" else self._client.get_model_version_by_alias
                    )
                    uri = str(look_up(named[1], named[3]).source)
                folder = download_artifacts(uri, dst_path=scratch, tracking_uri=self._uri)
            yield Path(folder)

    def crown(self, version: Version, predecessor: Version | None) -> None:
        with self._explained():
            if predecessor:
                self._client.set_model_version_tag(self.model, str(version.number), PREDECESSOR_TAG, predecessor.number)
            self._client.set_registered_model_alias(self.model, CHAMPION, str(version.number))

    def delete(self, version: Version) -> None:
        """Delete a version and its files, which hold users' histories. Its run stays, as a record of the figures."""
        with self._explained():
            artifacts = self._client.get_run(version.run_id).info.artifact_uri
            self._client.delete_model_version(self.model, str(version.number))
            repository = get_artifact_repository(artifacts, self._uri)
            for name in {ARTIFACT, REPORT} & {file.path for file in repository.list_artifacts()}:
                repository.delete_artifacts(name)

    def _aliases(self) -> dict[str, str]:
        with self._explained(ignoring="RESOURCE_DOES_NOT_EXIST"):
            return self._client.get_registered_model(self.model).aliases
        return {}

    def _describe(self, version: ModelVersion) -> Version:
        predecessor = version.tags.get(PREDECESSOR_TAG)
        # Where the files can be read directly, their URI loads without a tracking URI being set.
        uri = version.source if self._artifacts else f"models:/{self.model}/{version.version}"
        return Version(
            self.model,
            int(version.version),
            version.tags.get(FOLDER_TAG),
            version.tags.get(TOKEN_TAG),
            int(predecessor) if predecessor else None,
            str(version.run_id),
            str(uri),
        )

    @contextmanager
    def _explained(self, ignoring: str | None = None) -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError, OSError) as error:
            if ignoring is None or getattr(error, "error_code", None) != ignoring:
                raise RecallError(f"MLflow at {self.uri} failed: {redact(str(error))[:400]}") from None
