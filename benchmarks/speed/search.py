"""The rows on recommending: to all users, and to one."""

import json
import time

from pyspark.ml.recommendation import ALS
from pyspark.sql import functions as F

from benchmarks.logs import generated_log
from benchmarks.serving import measure_serving
from benchmarks.speed.bench import Row
from benchmarks.tables import folders
from recall_spark.cluster.session import spark_session
from recall_spark.cluster.tasks import read_users, write_parquet
from recall_spark.config.loading import load_settings
from recall_spark.datasets.generated import Shop
from recall_spark.scoring.recommendations import recommend_to
from recall_spark.storage import locate

SHOPS = {
    "4k": Shop(users=100_000, items=4_000, events_per_user=10),
    "200k": Shop(users=20_000, items=230_000, events_per_user=100),
}
SETTINGS = ("model.dimension=64", "train.epochs=1", "train.final_epochs=1", "train.workers=2", "evaluate.max_users=500")


def against_als(bench):
    """Both write their lists as Parquet, from a fitted model in a fresh session. Only the job filters seen items."""
    for name, shop in SHOPS.items():
        configuration = generated_log(bench.work, name, shop)
        result = bench.job("evaluate", configuration, *SETTINGS)
        data, run = folders(result["tables"])[0], locate(result["run"])
        with spark_session(load_settings(str(configuration))) as spark:
            users = read_users(spark, data)
            clicks = users.select("user", F.explode("items").alias("item"), F.lit(1.0).alias("rating"))
            als = ALS(rank=64, maxIter=1, implicitPrefs=True, regParam=0.05).fit(clicks)
            theirs = _seconds_to_write(als.recommendForAllUsers(100), run / "als")
            ours = _seconds_to_write(recommend_to(users, run / "model"), run / "ours")
        work = "Top 100 for {users:,} users, {items:,} items".format(**result["counts"])
        yield Row(work, f"{ours:.1f} s; Spark ALS {theirs:.1f} s", theirs / ours, 2)


def one_request(bench):
    """Uses the model of the part `100M`."""
    times = measure_serving(json.loads((bench.work / "largest.json").read_text())["model_uri"])
    served, bare = times["served_p99_ms"], times["bare_p99_ms"]
    yield Row("One request, 1M items, p99", f"{served:.2f} ms; Annoy and tower {bare:.2f} ms", served / bare, at_most=2)


def _seconds_to_write(lists, folder):
    began = time.monotonic()
    write_parquet(lists, folder)
    return time.monotonic() - began
