"""The whole MovieLens-1M job beside the training alone of RecTools' SASRec, one after the other."""

import argparse
import subprocess
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import BIN, ROOT, measure, movielens_paths, sets

SASREC_GOAL = 0.65
# RecTools needs NumPy 1, so it cannot share the job's environment.
PEER_PACKAGES = ("torch==2.13.0", "rectools[torch]==0.19.0")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / "data", help="the folder that holds ml-1m")
    parser.add_argument("--peer-environment", type=Path, default=ROOT / ".venv-rectools")
    options = parser.parse_args()
    python = options.peer_environment / "bin" / "python"
    if not python.exists():
        venv.create(options.peer_environment, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEER_PACKAGES], check=True)

    peer = measure([python, ROOT / "benchmarks/sasrec.py", options.data / "ml-1m/ratings.dat", SASREC_GOAL])
    with TemporaryDirectory() as output:
        settings = sets(f"output={output}", *movielens_paths(options.data, "ml-1m"))
        ours = measure([BIN / "recall-spark", "run", ROOT / "conf/movielens-1m.toml", "--json", *settings])

    print("| System | Seconds | Hit@10 | Hit@100 | Peak GB |\n|---|---|---|---|---|")
    for name, seconds, metrics, run in (
        ("recall-spark, the whole command", ours["wall_seconds"], ours["metrics"], ours),
        (f"SASRec, {peer['epochs']} epochs of training alone", peer["seconds"], peer, peer),
    ):
        hits = f"{metrics['hit_at_10']:.3f} | {metrics['hit_at_100']:.3f}"
        print(f"| {name} | {seconds:.0f} | {hits} | {run['peak_gb']:.1f} |")
    print(f"\nSASRec takes {peer['seconds'] / ours['wall_seconds']:.1f} times as long. Stages: {ours['seconds']}")
    print({name: round(value, 4) for name, value in ours["metrics"].items() if "hit" in name or "ndcg" in name})


if __name__ == "__main__":
    main()
