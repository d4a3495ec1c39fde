"""Seven consecutive nights of MovieLens-100K through spark-submit, on a standalone cluster with an MLflow server."""

import argparse
import json
import subprocess
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.cluster import Cluster
from benchmarks.measure import ROOT, movielens_paths

FIRST_NIGHT = date(1998, 3, 27)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / "data", help="the folder that holds ml-100k")
    paths = movielens_paths(parser.parse_args().data, "ml-100k")
    with TemporaryDirectory() as folder, Cluster(folder) as cluster:
        settings = [*paths, f"output={folder}/replay", "split.method=time", "checks.max_age_days=3", "train.workers=2"]
        print("| Night | Events | Start | Version | Champion | Training seconds | Gate |\n" + "|---" * 7 + "|")
        for night in (FIRST_NIGHT + timedelta(days) for days in range(7)):
            done = subprocess.run(
                cluster.submit(ROOT / "conf/movielens-100k.toml", night, *settings), **cluster.captured
            )
            if done.returncode not in (0, 3):
                raise SystemExit(done.stdout + done.stderr)
            result = json.loads(done.stdout)
            start, gate = "warm" if result["warm_start"] else "cold", "; ".join(result["gate"]["reasons"])
            cells = night, result["counts"]["events"], start, result["model_version"], cluster.champion("replay")
            print("|", " | ".join(map(str, (*cells, result["seconds"]["train"], gate))), "|", flush=True)


if __name__ == "__main__":
    main()
