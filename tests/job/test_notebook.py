import mlflow
import pandas as pd
import pytest

from recall_spark import pipeline
from recall_spark.config.loading import override, parse_settings
from recall_spark.errors import ConfigError
from recall_spark.nightly.job import open_job
from tests.support import settings_for, write_csv


def state_of(spark):
    return (
        spark.conf.getAll,
        [table.name for table in spark.catalog.listTables()],
        set(spark.sparkContext._jsc.getPersistentRDDs()),
        mlflow.get_tracking_uri(),
        mlflow.get_registry_uri(),
        mlflow.get_run(mlflow.active_run().info.run_id).to_dictionary(),
    )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """One database for the caller and the jobs, since each takes seconds to create."""
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture
def callers_run(store):
    # Spelt unlike the job's, so that a change would show.
    mlflow.set_tracking_uri(f"{store}?timeout=9")
    with mlflow.start_run():
        yield
    mlflow.set_tracking_uri(None)


def test_dataframes_run_and_the_callers_session_and_mlflow_run_are_left_alone(spark, tmp_path, store, callers_run):
    clicks = spark.range(600).selectExpr("id % 40 as who", "pmod(hash(id), 30) as item_id", "id as timestamp")
    items = spark.range(30).selectExpr("id as item_id", "id % 3 as shelf", "id < 20 as in_stock").cache()
    users = spark.range(40).selectExpr("id as who", "id % 2 as region")
    items.count()
    clicks.createOrReplaceTempView("callers_clicks")
    settings = override(
        parse_settings({"output": str(tmp_path / "out"), "mlflow": {"tracking_uri": store}}),
        *("events.user=who", "items.only.in_stock=true", "recommend.exclude=[3]", "recommend.allow_repeats=true"),
        *("train.epochs=1", "train.final_epochs=1"),
    )
    before = state_of(spark)
    result = pipeline.run(settings, events=clicks.join(users, "who"), items=items, users=users)
    assert state_of(spark) == before
    assert result.counts == {"events": 600, "users": 40, "items": 30}
    assert set(pd.read_parquet(result.recommendations).item_id) == set(range(20)) - {3}
    items.unpersist()
    spark.catalog.dropTempView("callers_clicks")


def test_a_section_without_rows_names_the_setting(tmp_path):
    settings = parse_settings({"output": str(tmp_path)})
    with pytest.raises(ConfigError, match=r"events\.path is required"):
        pipeline.prepare(settings)
    with pytest.raises(ConfigError, match="Spark DataFrame"):
        pipeline.prepare(settings, events=pd.DataFrame())


def test_availability_and_exclusions_name_the_run_and_its_dataset(spark, tmp_path, store):
    log, banned = write_csv(tmp_path / "log.csv", [("u", "a", 1)]), tmp_path / "banned.txt"
    write_csv(tmp_path / "items.csv", [("a", 1), ("b", 2)], "item_id,stock")
    settings = settings_for(tmp_path, log, f"items.path={tmp_path}/items.csv", f"recommend.exclude_path={banned}")

    def names(excluded, *overrides):
        banned.write_text(excluded)
        with open_job(override(settings, f"mlflow.tracking_uri={store}", *overrides)) as job:
            return {job.name, job.dataset_name, job._stamp}

    assert len(names("a") | names("b") | names("b", "items.at_least.stock=2")) == 9
