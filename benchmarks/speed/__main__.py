"""Runs the job and its peers side by side, one after the other, and prints the speed table."""

import argparse
import json
from pathlib import Path

from benchmarks.measure import ROOT
from benchmarks.speed import peers, scale, search, steps
from benchmarks.speed.bench import Bench, Row

PARTS = {
    "sasrec": peers.against_sasrec,
    "rechub": peers.against_rechub,
    "skew": scale.skewed_logs,
    "100M": scale.largest_log,
    "steps": steps.training_steps,
    "als": search.against_als,
    "serving": search.one_request,
    "startup": scale.startup,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"some of {', '.join(PARTS)}; default: all")
    parser.add_argument("--data", type=Path, default=ROOT / "data", help="the folder that holds ml-1m")
    parser.add_argument("--work", type=Path, default=ROOT / "runs/speed", help="takes about 20 GB")
    options = parser.parse_args()
    bench = Bench(options.data.resolve(), options.work.resolve())
    bench.work.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        (bench.work / f"{part}.json").write_text(json.dumps(list(PARTS[part](bench))))
    # Parts that were not asked for show their latest result.
    saved = (bench.work / f"{part}.json" for part in PARTS)
    print("| Work | Measured | Ratio | Target | Met |\n|---|---|---|---|---|")
    for file in filter(Path.exists, saved):
        for row in json.loads(file.read_text()):
            print(Row(*row))


if __name__ == "__main__":
    main()
