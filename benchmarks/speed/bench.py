"""What the parts of the speed table share."""

import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

from benchmarks.logs import generated_log, shop_of
from benchmarks.measure import BIN, ROOT, measure, movielens_paths, sets

# RecTools needs NumPy 1, so no peer shares the job's environment.
PEERS = {"sasrec": "rectools[torch]==0.19.0", "rechub": "torch-rechub==0.9.0"}


class Row(NamedTuple):
    work: str
    measured: str
    ratio: float
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self):
        if self.at_least is None and self.at_most is None:
            return f"| {self.work} | {self.measured} | | | |"
        is_met = self.ratio >= self.at_least if self.at_most is None else self.ratio <= self.at_most
        target = f"at least {self.at_least}" if self.at_most is None else f"at most {self.at_most}"
        return f"| {self.work} | {self.measured} | {self.ratio:.2f} | {target} | {'yes' if is_met else '**no**'} |"


class Bench(NamedTuple):
    data: Path
    work: Path

    def peer(self, name, *arguments):
        python = self.work / "environments" / name / "bin/python"
        if not python.exists():
            venv.create(python.parent.parent, with_pip=True)
            subprocess.run([python, "-m", "pip", "install", "-q", "torch==2.13.0", PEERS[name]], check=True)
        return _shown(measure([python, ROOT / f"benchmarks/peers/{name}.py", *arguments]))

    def job(self, command, configuration, *settings, name="scratch"):
        """A command from Python's start to its end, in an empty output folder."""
        output = self.work / "runs" / name
        shutil.rmtree(output, ignore_errors=True)
        changes = sets(f"output={output}", *settings)
        return _shown(measure([BIN / "recall-spark", command, configuration, "--json", *changes]))

    def on_movielens(self, command, name, *settings):
        return self.job(command, ROOT / f"conf/{name}.toml", *movielens_paths(self.data, "ml-1m"), *settings)

    def log(self, millions):
        return generated_log(self.work, f"{millions}M", shop_of(millions * 10**6))


def _shown(result):
    print(json.dumps(result), file=sys.stderr, flush=True)
    return result
