"""Generated click logs, kept between runs because the large ones take minutes to make."""

from recall_spark.cluster.session import spark_session
from recall_spark.config.loading import parse_settings
from recall_spark.datasets.generated import Shop
from recall_spark.datasets.large import generate_clicks

EVENTS_PER_USER, EVENTS_PER_ITEM = 20, 100


def shop_of(events, **changes):
    """100M events have 5M users and 1M items."""
    sizes = {"users": events // EVENTS_PER_USER, "items": events // EVENTS_PER_ITEM}
    # The generator rounds each user's events up.
    return Shop(**sizes | {"events_per_user": EVENTS_PER_USER - 0.5} | changes)


def generated_log(work, name, *shops):
    """The configuration file for the shops' clicks together, as Parquet in the order of time."""
    folder = work / "logs" / name
    configuration = folder.with_suffix(".toml")
    if not configuration.exists():
        with spark_session(parse_settings({"output": str(work), "events": {"path": str(folder)}})) as spark:
            for number, shop in enumerate(shops):
                clicks = generate_clicks(spark, shop).sortWithinPartitions("timestamp")
                clicks = clicks.withColumn("user_id", clicks.user_id + number * 10**9)
                clicks.write.parquet(str(folder), "append" if number else "overwrite")
        configuration.write_text(f'output = "{work / "runs" / name}"\n[events]\npath = "{folder}"\n')
    return configuration
