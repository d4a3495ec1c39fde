"""Writes everything that a model exports into one folder."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from upath import UPath

from recall_spark.errors import ConfigError
from recall_spark.exporting.vectors import item_batches, present_users, user_batches
from recall_spark.models.two_tower import TwoTower
from recall_spark.retrieval.retriever import Retriever
from recall_spark.retrieval.towers import Queries
from recall_spark.storage import copy
from recall_spark.tables.layout import ITEM2VEC
from recall_spark.tables.streaming import write_batches

log = logging.getLogger(__name__)

ITEM_VECTORS, USER_VECTORS, USER_TOWER = "item_vectors.parquet", "user_vectors.parquet", "user_tower.onnx"
USERS_CHECKED = 64


def export_model(model: UPath, users: UPath, folder: UPath) -> list[UPath]:
    """The files written. They reach the folder only once all of them are whole."""
    if folder.is_file():
        raise ConfigError(f"{folder} is a file: name a folder to export to")
    retriever = Retriever(model)
    with TemporaryDirectory() as name:
        scratch = Path(name)
        _write_tower(retriever, users, scratch / USER_TOWER)
        write_batches(item_batches(retriever), scratch / ITEM_VECTORS)
        write_batches(user_batches(retriever, users), scratch / USER_VECTORS)
        files: list[Path | UPath] = [*sorted(scratch.iterdir()), *model.glob(ITEM2VEC)]
        for file in files:
            copy(file, folder / file.name)
    return [folder / file.name for file in files]


def _write_tower(retriever: Retriever, users: UPath, path: Path) -> None:
    if not isinstance(retriever.model, TwoTower):
        log.warning("%s is left out: LightGCN has no user tower", USER_TOWER)
        return
    try:
        from recall_spark.exporting.onnx_tower import write_tower
    except ModuleNotFoundError as error:
        log.warning("%s is left out, as %s is missing: install recall-spark[onnx]", USER_TOWER, error.name)
        return
    write_tower(retriever.model, Queries.from_users(next(present_users(users))[:USERS_CHECKED]), path)
