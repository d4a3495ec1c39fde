"""Files on any fsspec file system, written so that readers never see half of one."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict
from upath import UPath

from recall_spark.errors import ConfigError, RecallError

FORMAT = 1


def locate(uri: str) -> UPath:
    """The location behind a URI, or behind a local path from the working directory."""
    if "://" not in uri or uri.startswith("file:"):
        return UPath(os.path.abspath(os.path.expanduser(uri.removeprefix("file:").removeprefix("//"))))
    try:
        # Other processes write here too, so a cached listing would be stale.
        path = UPath(uri, use_listings_cache=False)
        _ = path.fs
    except (ImportError, ValueError) as error:
        raise ConfigError(f"cannot open {uri}: {error}") from error
    return path


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def write_atomically(path: UPath, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.protocol in ("s3", "s3a", "gs", "gcs", "abfs", "abfss", "az"):
        path.write_bytes(content)  # An object appears whole or not at all.
        return
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    draft.write_bytes(content)
    if is_local(path):
        os.replace(draft.path, path.path)
    else:
        path.fs.mv(draft.path, path.path)


def read_json(path: UPath) -> Any:
    # In one request: an open object fails if it is replaced between two.
    return json.loads(path.fs.cat_file(path.path))


def remove(path: UPath) -> None:
    with suppress(FileNotFoundError):
        path.fs.rm(path.path, recursive=True)


def children(folder: UPath) -> list[UPath]:
    """A folder's entries by name; none if it does not exist."""
    try:
        return sorted(folder.iterdir(), key=lambda child: child.name)
    except (FileNotFoundError, NotADirectoryError):
        return []


def parquet_files(folder: UPath) -> list[UPath]:
    return [file for file in children(folder) if file.suffix == ".parquet" and file.name[0] not in "._"]


def copy(source: UPath | Path, target: UPath | Path) -> None:
    """Copy one file between any two file systems, without holding it in memory."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as reading, target.open("wb") as writing:
        shutil.copyfileobj(reading, writing)


@contextmanager
def as_local_file(path: UPath) -> Iterator[str]:
    if is_local(path):
        yield path.path
        return
    with TemporaryDirectory() as folder:
        copy(path, Path(folder, path.name))
        yield str(Path(folder, path.name))


class Manifest(BaseModel):
    """A small versioned JSON file. It is written last, so its presence marks a folder as finished."""

    model_config = ConfigDict(ser_json_inf_nan="constants")
    filename: ClassVar[str]

    format: int = FORMAT

    def write(self, folder: UPath) -> Self:
        write_atomically(folder / self.filename, self.model_dump_json(indent=1).encode())
        return self

    @classmethod
    def read(cls, folder: UPath) -> Self:
        path = folder / cls.filename
        fields = read_json(path)
        if fields.get("format", FORMAT) > FORMAT:
            raise RecallError(
                f"{path} has format {fields['format']}, and this release knows formats up to {FORMAT}: "
                "upgrade recall-spark"
            )
        return cls.model_validate(fields)

    @classmethod
    def find(cls, folder: UPath) -> Self | None:
        try:
            return cls.read(folder)
        except (FileNotFoundError, NotADirectoryError):
            return None
