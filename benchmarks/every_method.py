"""Runs the whole command on MovieLens-100K once for each method, with only its name set."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import BIN, ROOT, measure, movielens_paths, sets
from recall_spark.config.methods import METHODS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / "data", help="the folder that holds ml-100k")
    paths = movielens_paths(parser.parse_args().data, "ml-100k")
    print("| Method | Hit@10 | Hit@100 |\n|---|---|---|")
    # MovieLens has no impressions.
    with TemporaryDirectory() as output:
        for name in (name for name, method in METHODS.items() if method.needs != "impressions"):
            settings = sets(*paths, f"output={output}", f"negatives.method={name}")
            metrics = measure([BIN / "recall-spark", "run", ROOT / "conf/movielens-100k.toml", "--json", *settings])[
                "metrics"
            ]
            print(f"| {name} | {metrics['hit_at_10']:.3f} | {metrics['hit_at_100']:.3f} |", flush=True)


if __name__ == "__main__":
    main()
