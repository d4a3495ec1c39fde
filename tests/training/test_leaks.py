import numpy as np
import pandas as pd
import torch

from recall_spark.config.loading import load_settings
from recall_spark.prepare.windows import ensure_windows
from recall_spark.retrieval.towers import read_weights
from recall_spark.tables.layout import RunFolder
from recall_spark.tables.manifests import ModelCard
from recall_spark.training.loop import fit
from recall_spark.training.plan import Plan
from recall_spark.training.ranks import Ranks
from tests.support import prepare_dataset, recipe_for


def test_test_events_shape_the_published_model_and_never_the_measured_one(spark, shop, tmp_path):
    clicks = pd.read_csv(load_settings(shop).events.path)
    is_test = ~clicks.duplicated("user_id", keep="last") & clicks.duplicated("user_id")
    other = clicks.copy()
    other.loc[is_test, "item_id"] = np.random.default_rng(0).permutation(clicks.item_id[is_test])
    runs = []
    for name, events in (("real", clicks), ("other", other)):
        events.to_csv(tmp_path / f"{name}.csv", index=False)
        overrides = (f"events.path={tmp_path}/{name}.csv", "split.method=leave-last-out", "train.epochs=1")
        data = prepare_dataset(spark, load_settings(shop, overrides), tmp_path / name)
        recipe, run = recipe_for(shop, data, *overrides), RunFolder(data.root / "run")
        fit(Plan.of(recipe, data, ensure_windows(spark, recipe, data), run), Ranks(), lambda _: None)
        runs.append(run)

    torch.testing.assert_close(*(read_weights(run.measured) for run in runs), atol=1e-6, rtol=0)
    real, changed = (read_weights(run.model)["items.ids.weight"] for run in runs)
    assert (real - changed).abs().max() > 0.01
    assert ModelCard.read(runs[0].model).trained_through == clicks.timestamp.max()
