"""Seven nights of MovieLens-1M, each trained both warm and cold, and scored from outside on the days that follow."""

import argparse
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.measure import ROOT, movielens_paths
from recall_spark import pipeline
from recall_spark.cluster.session import start_session
from recall_spark.config.loading import load_settings

FIRST_NIGHT = date(2000, 12, 10)
FOLLOWING_DAYS = 3


def hits(events, result, settings):
    """For each user with a list and a click in the following days: any hit, and the share of clicks that hit."""
    start = settings.period[1]
    lists = pd.read_parquet(result.recommendations)
    later = events[
        events.time.between(start, start + FOLLOWING_DAYS * 86_400, "left") & events.user_id.isin(lists.user_id)
    ]
    found = later.merge(lists, how="left")["rank"].notna().groupby(later.user_id.to_numpy())
    return pd.DataFrame({"hit": found.any().astype(float), "recall": found.mean()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / "data", help="the folder that holds ml-1m")
    data = parser.parse_args().data
    columns = {"names": ["user_id", "item_id", "time"], "dtype": {"user_id": str, "item_id": str}}
    events = pd.read_csv(data / "ml-1m/ratings.dat", sep=":", usecols=[0, 2, 6], **columns)

    with TemporaryDirectory() as folder:

        def settings(output, night):
            chosen = [
                *movielens_paths(data, "ml-1m"),
                "split.method=time",
                f"output={folder}/{output}",
                f"as_of={night}",
            ]
            return load_settings(str(ROOT / "conf/movielens-1m.toml"), chosen)

        eve = settings("warm", FIRST_NIGHT - timedelta(1))
        start_session(eve, input_bytes=0)
        pipeline.run(eve)
        print("| Night | Gate | Warm s | Cold s | Users | Warm Hit@100 | Cold Hit@100 |\n" + "|---" * 7 + "|")
        scores, seconds = {"warm": [], "cold": []}, {"warm": 0, "cold": 0}
        for night in (FIRST_NIGHT + timedelta(days) for days in range(7)):
            results = {
                "warm": pipeline.run(settings("warm", night)),
                "cold": pipeline.recommend(settings(night, night)),
            }
            assert results["warm"].warm_start and not results["cold"].warm_start
            for name, result in results.items():
                scores[name].append(hits(events, result, settings(name, night)))
                seconds[name] += result.seconds["train"]
            times = [round(result.seconds["train"]) for result in results.values()]
            rates = [f"{each[-1].hit.mean():.3f}" for each in scores.values()]
            print(
                "|",
                " | ".join(map(str, (night, results["warm"].gate.status, *times, len(scores["warm"][-1]), *rates))),
                "|",
                flush=True,
            )

    warm, cold = (pd.concat(each) for each in scores.values())
    print(f"\nWarm nights trained in {seconds['warm'] / seconds['cold']:.2f} of the cold nights' time.")
    for name in ("hit", "recall"):
        gaps = (warm[name] - cold[name]).groupby(level=0)
        # One user's nights are not independent.
        error = ((gaps.sum() - gaps.size() * gaps.sum().sum() / len(warm)) ** 2).sum() ** 0.5 / len(warm)
        print(
            f"{name}@100: warm {warm[name].mean():.4f}, cold {cold[name].mean():.4f}, gap's standard error {error:.4f}"
        )


if __name__ == "__main__":
    main()
