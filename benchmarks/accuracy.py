"""Test accuracy of the tuned configurations, of bare ones and of each encoder, as means over seeds."""

import argparse
import sys
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.measure import ROOT
from recall_spark import pipeline
from recall_spark.cluster.session import spark_session
from recall_spark.config.loading import load_settings, override, parse_settings

METRICS = ["hit_at_10", "ndcg_at_10", "hit_at_100"]


def configured(name, *overrides):
    return load_settings(str(ROOT / f"conf/{name}.toml"), overrides)


def bare(name):
    """The log and leave-last-out: no features, and nothing tuned."""
    events = configured(name).events.model_dump(exclude_unset=True)
    return parse_settings({"output": "unset", "events": events, "split": {"method": "leave-last-out"}})


RUNS = {
    "1m-best": configured("movielens-1m-best"),
    "1m-bare": bare("movielens-1m"),
    "1m-youtubednn": configured("movielens-1m-youtubednn"),
    "beauty": configured("amazon-beauty"),
    "beauty-bare": bare("amazon-beauty"),
    "100k-bare": bare("movielens-100k"),
    "100k-attention": override(bare("movielens-100k"), "model.encoder=attention"),
    "100k-multi-interest": override(bare("movielens-100k"), "model.encoder=multi-interest"),
    "100k-item2vec": override(bare("movielens-100k"), "item2vec.use=initialise"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=f"some of {', '.join(RUNS)}; default: all")
    parser.add_argument("--seeds", type=int, default=3)
    options, rows = parser.parse_args(), []
    with spark_session(RUNS["beauty"], input_bytes=0):
        for name in options.runs:
            with TemporaryDirectory() as output:
                for seed in range(options.seeds):
                    result = pipeline.evaluate(override(RUNS[name], f"output={output}", f"seed={seed}"))
                    rows.append({"run": name, **result.metrics, "seconds": result.seconds["total"]})
                    print(seed, {key: rows[-1][key] for key in ("run", *METRICS, "seconds")}, file=sys.stderr)
    summary = dict.fromkeys(METRICS, "mean") | {"seconds": "max"}
    print(pd.DataFrame(rows).groupby("run", sort=False).agg(summary).round(4).to_string())


if __name__ == "__main__":
    main()
