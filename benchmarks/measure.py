"""Runs a command that prints JSON, and measures its time and its processes' memory."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
MOVIELENS_FILES = {
    "ml-1m": {"events": "ratings.dat", "users": "users.dat", "items": "movies.dat"},
    "ml-100k": {"events": "u.data", "users": "u.user", "items": "u.item"},
}


def sets(*settings):
    return [part for setting in settings for part in ("--set", setting)]


def movielens_paths(data, name):
    return [f"{section}.path={Path(data, name, file).resolve()}" for section, file in MOVIELENS_FILES[name].items()]


def measure(command):
    """The printed object, plus `wall_seconds` and `peak_gb`, the highest sum of all processes' resident memory."""
    began, peak = time.monotonic(), 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        while True:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            with suppress(subprocess.TimeoutExpired):
                printed, _ = process.communicate(timeout=0.25)
                break
    if process.returncode:
        raise SystemExit(f"{command} failed: {printed.decode()}")
    return json.loads(printed.splitlines()[-1]) | {"wall_seconds": time.monotonic() - began, "peak_gb": peak / 1e9}
