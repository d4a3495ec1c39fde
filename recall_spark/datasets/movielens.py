"""Fetches MovieLens, which may not be redistributed."""

import shutil
import urllib.request
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from recall_spark.errors import ConfigError, RecallError

GROUPLENS = "https://files.grouplens.org/datasets/movielens"
NAMES = ("ml-100k", "ml-1m", "ml-latest-small", "ml-20m", "ml-25m", "ml-32m")
TIMEOUT_SECONDS = 60


def download_movielens(name: str, parent: Path, mirror: str = GROUPLENS) -> Path:
    """Unpack a data set as `parent/name`, unless it is there. The folder appears whole or not at all."""
    if name not in NAMES:
        raise ConfigError(f"{name!r} is not one of {', '.join(NAMES)}")
    folder, url = parent / name, f"{mirror.rstrip('/')}/{name}.zip"
    if folder.exists():
        return folder
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=parent) as scratch:
        archive = Path(scratch, "download.zip")
        try:
            with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, archive.open("wb") as file:
                shutil.copyfileobj(response, file)
            with zipfile.ZipFile(archive) as contents:
                contents.extractall(scratch)
            Path(scratch, name).rename(folder)
        except (OSError, zipfile.BadZipFile) as error:
            raise RecallError(f"cannot fetch {url}: {error}") from error
    return folder
