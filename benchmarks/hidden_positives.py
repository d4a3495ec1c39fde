"""Hides a fifth of MovieLens-100K's clicks, and counts how often each sampler picks a hidden one as a negative."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.measure import ROOT
from benchmarks.tables import prepare_tables
from recall_spark.config.loading import override, parse_settings
from recall_spark.prepare.recipe import derive_recipe
from recall_spark.sampling.scene import Scene
from recall_spark.tables.catalogue import Catalogue, read_folder
from recall_spark.tables.layout import RunFolder
from recall_spark.tables.manifests import Dataset
from recall_spark.training.loop import fit
from recall_spark.training.plan import Plan
from recall_spark.training.ranks import Ranks

SAMPLERS = {
    "dns": ["negatives.method=dns", "negatives.selected=1"],
    "srns": ["negatives.method=srns"],
    "srns without its variance term": ["negatives.method=srns", "negatives.srns.variance_weight=0"],
    "srns with a memory no harder than DNS's draws": ["negatives.method=srns", "negatives.srns.temperature=1000"],
    # The best of eight uniform items outside the whole history: DNS on exactly SRNS's candidates.
    "dns on those candidates": [
        "negatives.method=srns",
        "negatives.srns.temperature=1000",
        "negatives.srns.variance_weight=0",
    ],
}
SEEDS = 3


def hidden_share(plan, is_hidden, is_own):
    """Over the second half of training, when scores and their variance have come to mean something."""
    picks, choose = [], Scene.choose

    def recording(scene, columns):
        contrast, batch = choose(scene, columns), scene.batch
        items = scene.candidates.items.expand(len(columns), -1).gather(1, columns)
        users = batch.columns["user"][batch.windows, None]
        # Only DNS can pick a known click from beyond its window, which would flatter its share.
        picks.append(is_hidden[users, items][~contrast.masked.numpy() & ~is_own[users, items]].mean())
        return contrast

    with patch.object(Scene, "choose", recording):
        curve = fit(plan, Ranks(), lambda _: None).curve
    return np.mean(picks[len(picks) // 2 :]), curve[-1].validation["hit_at_100"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / "data", help="the folder that holds ml-100k")
    names = ["user_id", "item_id", "rating", "timestamp"]
    events = pd.read_csv(parser.parse_args().data / "ml-100k/u.data", sep="\t", names=names, dtype=str)
    hidden = events.sample(frac=0.2, random_state=0)
    with TemporaryDirectory() as folder:
        events.drop(hidden.index).to_csv(f"{folder}/clicks.csv", index=False)
        settings = parse_settings({"output": folder, "events": {"path": f"{folder}/clicks.csv"}})
        settings = override(
            settings, "split.method=leave-last-out", "train.epochs=8", "train.patience=8", "negatives.per_window=64"
        )
        data, windows = prepare_tables(override(settings, "negatives.method=uniform"))
        dataset, users = Dataset.read(data.root), read_folder(data.users).to_pandas().set_index("user_id").user
        is_hidden = np.zeros((dataset.user_rows, dataset.item_rows), bool)
        is_hidden[users[hidden.user_id], Catalogue.read(data.root).vocabulary.encode(hidden.item_id)] = True

        is_own = np.zeros_like(is_hidden)
        for row in read_folder(data.users).to_pylist():
            is_own[row["user"], row["items"]] = True

        print("| Sampler | Hidden positives among its picks, by seed | Validation Hit@100 |\n|---|---|---|")
        for name, overrides in SAMPLERS.items():
            recipes = [derive_recipe(override(settings, *overrides, f"seed={seed}"), dataset) for seed in range(SEEDS)]
            plans = [
                Plan.of(each, data, windows, RunFolder(data.root / f"{name}{each.seed}"), folds=False)
                for each in recipes
            ]
            shares, rates = zip(*(hidden_share(plan, is_hidden, is_own) for plan in plans), strict=True)
            print(f"| {name} | {', '.join(f'{share:.2%}' for share in shares)} | {np.mean(rates):.3f} |", flush=True)


if __name__ == "__main__":
    main()
