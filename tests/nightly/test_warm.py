"""Items arrive between two nights."""

import mlflow.pyfunc
import pandas as pd
import pytest

from recall_spark import pipeline
from recall_spark.config.loading import override
from recall_spark.datasets.generated import Shop
from recall_spark.errors import RecallError
from recall_spark.nightly.rollback import roll_back
from recall_spark.retrieval.towers import read_weights
from recall_spark.storage import locate
from tests.support import settings_for

SHOP = Shop(users=700, items=400)
# Both stand on the shelf of items 50 to 99.
CLICKED, UNCLICKED = 50, 53
NIGHT, MIDNIGHT, MORNING = (pd.Timestamp(f"2024-02-{day}").timestamp() for day in (15, 19, 20))


def test_new_items_are_published_without_training_and_their_events_are_not_lost(spark, tmp_path):
    clicks, items = SHOP.clicks().to_pandas(), SHOP.item_table().to_pandas()
    clicks = clicks[(clicks.item_id != UNCLICKED) & ((clicks.item_id != CLICKED) | (clicks.timestamp > NIGHT))]
    changes = (f"items.path={tmp_path}/items.parquet", "train.epochs=3", "train.final_epochs=1", "model.dimension=32")
    settings = settings_for(tmp_path / "out", tmp_path / "log.parquet", *changes)

    def write(until, listed):
        clicks[clicks.timestamp < until].to_parquet(tmp_path / "log.parquet")
        listed.to_parquet(tmp_path / "items.parquet")

    write(NIGHT, items[~items.item_id.isin([CLICKED, UNCLICKED])])
    with pytest.raises(RecallError, match="no published model"):
        pipeline.warm(settings)
    trained = pipeline.run(settings)
    write(MORNING, items)
    warmed = pipeline.warm(settings)
    assert (warmed.promoted, warmed.model_version) == (True, 2)
    assert pipeline.warm(settings).repeated

    before, after = (read_weights(locate(result.run) / "model") for result in (trained, warmed))
    assert before["user_tower.skip.weight"].equal(after["user_tower.skip.weight"])
    served = mlflow.pyfunc.load_model(warmed.model_uri)
    near, far = (set(served.predict({"history": history}).item_id) for history in ([51, 52, 54], [251, 252, 254]))
    assert {CLICKED, UNCLICKED} <= near - far
    assert CLICKED in set(pd.read_parquet(tmp_path / "out/recommendations").item_id)

    # The night's input ends before the clicks that were warmed with, and that makes it no backfill.
    write(MIDNIGHT, items)
    night = pipeline.run(override(settings, "retention.runs=1", "gate.enabled=false"))
    assert (night.promoted, night.warm_start) == (True, True)
    assert pd.read_parquet(night.tables["users"]).unseen_start.sum() == (clicks.timestamp < NIGHT).sum()
    assert roll_back(settings).model_version == 2
    assert pipeline.warm(settings).model_version == 4
