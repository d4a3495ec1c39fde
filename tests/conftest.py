import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# Spark's Python workers unpickle functions from these tests.
os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from recall_spark.cluster.session import start_session
    from tests.support import settings_for

    warehouse = tmp_path_factory.mktemp("warehouse")
    chosen = settings_for(warehouse, "unused", "spark.master=local[2]", f"spark.sql.warehouse.dir={warehouse}")
    session = start_session(chosen, input_bytes=0)
    yield session
    session.stop()


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The configuration file of a small generated shop."""
    from recall_spark.datasets.generated import Shop, write_demo

    return str(write_demo(tmp_path_factory.mktemp("shop"), Shop(users=400, items=600, events_per_user=20)))


@pytest.fixture(scope="session")
def shop_data(spark, shop, tmp_path_factory):
    """The shop's prepared dataset, impressions included."""
    from recall_spark.config.loading import load_settings
    from tests.support import prepare_dataset

    chosen = load_settings(shop, ["negatives.method=exposed", "split.method=leave-last-out"])
    return prepare_dataset(spark, chosen, tmp_path_factory.mktemp("shop-data"))


@pytest.fixture
def real_data():
    def find(name):
        folder = Path(os.environ.get("RECALL_SPARK_DATA", "data"), name)
        if not folder.is_dir():
            pytest.skip(f"{name} is absent: set RECALL_SPARK_DATA to the folder that holds it")
        return folder.resolve()

    return find
