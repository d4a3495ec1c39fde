"""The whole job. Each function runs the stages up to its own, and reuses those that are finished.

They use the active Spark session if there is one, and otherwise start and stop their own.
"""

from typing import TypedDict, Unpack

from pyspark.sql import DataFrame

from recall_spark.config.settings import Settings
from recall_spark.nightly import extend, release, stages
from recall_spark.nightly.job import open_job
from recall_spark.nightly.records import Result


class Frames(TypedDict, total=False):
    """DataFrames to read in place of the configured files."""

    events: DataFrame | None
    impressions: DataFrame | None
    users: DataFrame | None
    items: DataFrame | None


def run(settings: Settings, **frames: Unpack[Frames]) -> Result:
    with open_job(settings, **frames) as job:
        stages.prepare(job)  # click log -> vocabularies, counts, distributions, windows with negatives
        stages.export(job)  # the flat layouts, where asked for
        if result := release.finished(job):
            return result
        stages.train(job)  # Petastorm -> DDP -> a measured model and a final one
        stages.evaluate(job)  # Annoy indexes; metrics beside most-popular and the champion
        stages.recommend(job)  # every user's top K
        version = release.publish(job)  # an MLflow run and a model version
        verdict = release.promote(job, version)  # only a pass moves the champion
        return release.conclude(job, version, verdict)


def warm(settings: Settings, **frames: Unpack[Frames]) -> Result:
    """Publish the champion again with the input's new items, and without training."""
    with open_job(settings, "warm", **frames) as job:
        extend.require_champion(job)
        if result := release.finished(job):
            return result
        extend.prepare(job)  # the champion's numbers, continued
        extend.warm(job)  # MWUF gives each new item a vector
        extend.index(job)
        stages.recommend(job)
        version = release.publish(job)
        return release.conclude(job, version, release.promote(job, version))


def prepare(settings: Settings, **frames: Unpack[Frames]) -> Result:
    with open_job(settings, **frames) as job:
        stages.prepare(job)
        stages.export(job)
        return release.account(job)


def train(settings: Settings, **frames: Unpack[Frames]) -> Result:
    with open_job(settings, **frames) as job:
        stages.prepare(job)
        stages.train(job)
        return release.account(job)


def evaluate(settings: Settings, **frames: Unpack[Frames]) -> Result:
    with open_job(settings, **frames) as job:
        stages.prepare(job)
        stages.train(job)
        stages.evaluate(job)
        return release.account(job)


def recommend(settings: Settings, **frames: Unpack[Frames]) -> Result:
    """Write every user's list under the run's own folder. Only `run` publishes it."""
    with open_job(settings, **frames) as job:
        stages.prepare(job)
        stages.train(job)
        stages.evaluate(job)
        stages.recommend(job)
        return release.account(job)
