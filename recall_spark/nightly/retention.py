"""Prunes old runs. Files go by the names that the job gives them, so that anything else stays."""

import os
import re
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from upath import UPath

from recall_spark.nightly.records import Request
from recall_spark.nightly.workspace import Workspace
from recall_spark.storage import children, is_local, remove

if TYPE_CHECKING:
    from recall_spark.publishing.registry import Registry

_NAMES = (
    r"part-\d{5}-(\d{5}|[0-9a-f-]{36}.*)\.parquet|_SUCCESS|checkpoint\.pt|(weights|warmer)\.safetensors|items\.ann|"
    r"report\.html|(items|draws|item2vec)\.parquet|"
    r"(dataset|windows|prepared|model|index|training|evaluation|recommendations|result)\.json"
)
# Hadoop's checksums and unfinished drafts are hidden files named after the real one.
OWN_FILE = re.compile(rf"\.?({_NAMES})(\.crc|\.[0-9a-f]{{32}})?")
DATASET_NAME = re.compile(r"[0-9a-f]{12}")


def prune(workspace: Workspace, registry: "Registry", keep: int, current: str) -> None:
    """Keep the latest runs of each purpose, the champion, its predecessor and any version with an alias."""
    requests, champion = workspace.requests(), registry.champion()
    protected = registry.aliased() | ({champion.predecessor} if champion else set())
    ages, needed = Counter[str](), {current}
    for name in sorted(requests, key=lambda name: requests[name].created, reverse=True):
        request = requests[name]
        ages[request.purpose] += 1
        if ages[request.purpose] > keep and name not in needed:
            version = registry.find(request.token)
            if not (version and version.number in protected):
                if version:
                    registry.delete(version)
                clear_run(workspace.run(name).root)
                del requests[name]
                continue
        if request.purpose == "warm":
            needed.add(str(request.parent))  # The next night goes on from there.
    in_use = {request.dataset for request in requests.values()}
    for folder in children(workspace.prepared):
        if DATASET_NAME.fullmatch(folder.name) and folder.name not in in_use:
            _remove_own_files(folder)


def clear_run(folder: UPath) -> None:
    _remove_own_files(folder)
    # Last, so that a folder whose pruning was cut short is still known to be the job's.
    remove(folder / Request.filename)
    _remove_empty_folders(folder)


def _remove_own_files(folder: UPath) -> None:
    own = [path for path in folder.fs.find(folder.path) if OWN_FILE.fullmatch(path.rpartition("/")[2])]
    # Manifests first, the outermost foremost: nothing may claim that half-deleted files are whole.
    for path in sorted(own, key=lambda path: (not path.endswith(".json"), path.count("/"))):
        folder.fs.rm_file(path)
    _remove_empty_folders(folder)


def _remove_empty_folders(folder: UPath) -> None:
    if is_local(folder):
        for path, _, _ in os.walk(folder.path, topdown=False):
            with suppress(OSError):
                os.rmdir(path)
