"""MWUF against fine-tuning, on MovieLens-1M items that the model has never met and that get a few clicks.

A tenth of the items with 60 or more clicks are held out of training. Each then gets its first 5, 10 or 20 clicks.
Every user's last click is a test event, and the one before it a validation event.
"""

import argparse
import copy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import torch

from benchmarks.measure import ROOT, movielens_paths
from benchmarks.tables import prepare_tables
from recall_spark.cluster.session import spark_session
from recall_spark.cluster.tasks import read_users, write_parquet
from recall_spark.config.loading import load_settings, override
from recall_spark.models.layers import INITIAL_SCALE
from recall_spark.prepare.arrivals import ensure_arrivals, find_arrivals
from recall_spark.prepare.recipe import derive_recipe
from recall_spark.retrieval.exact import ExactSearch
from recall_spark.retrieval.retriever import Retriever
from recall_spark.retrieval.towers import Queries, item_vectors, user_vectors
from recall_spark.sampling.sampler import Setup
from recall_spark.sampling.scene import Batch
from recall_spark.tables.catalogue import Catalogue, read_folder
from recall_spark.tables.layout import RunFolder
from recall_spark.tables.manifests import Dataset
from recall_spark.training.cold_items import read_warmer
from recall_spark.training.loop import fit
from recall_spark.training.objective import Objective
from recall_spark.training.optimiser import Optimiser
from recall_spark.training.plan import Plan
from recall_spark.training.ranks import Ranks
from recall_spark.training.warming import Arrivals, mean_row, warm_rows, with_rows

EVENTS = (5, 10, 20)
PASSES = (1, 2, 4, 8, 16, 32)
BATCH = 1_024


class Trial:
    def __init__(self, spark, data_folder, scratch, seed):
        events = pd.read_csv(
            data_folder / "ml-1m/ratings.dat", sep=":", header=None, usecols=[0, 2, 6], names=["u", "i", "t"]
        ).sort_values(["u", "t"], kind="stable")
        counts = events.i.value_counts().sort_index()
        held = counts[counts >= 60].sample(frac=0.1, random_state=seed).index
        is_held, is_scored = events.i.isin(held), events.groupby("u").cumcount(ascending=False) < 2
        usable = events[is_held & ~is_scored & events.duplicated("u")].sort_values("t", kind="stable")
        is_early = events.index.isin(usable.groupby("i").head(max(EVENTS)).index)

        def prepared(name, rows):
            rows.assign(r=0)[["u", "i", "r", "t"]].to_csv(scratch / f"{name}.csv", index=False, header=False)
            changes = [f"output={scratch / name}", f"events.path={scratch / name}.csv", "events.separator=,"]
            changes.append("train.final_rate=0.3")  # A night's rate. Leave-last-out's would weaken the fine-tuning.
            paths = movielens_paths(data_folder, "ml-1m")
            settings = load_settings(str(ROOT / "conf/movielens-1m.toml"), [*paths, *changes, f"seed={seed}"])
            return settings, *prepare_tables(settings)

        settings, self.before, self.windows = prepared("before", events[~is_held])
        self.recipe = recipe = derive_recipe(settings, Dataset.read(self.before.root))
        run, arrivals = RunFolder(self.before.root / "run"), ensure_arrivals(spark, recipe, self.before)
        fit(Plan.of(recipe, self.before, self.windows, run, folds=False, arrivals=arrivals), Ranks(), id)
        self.model, self.catalogue = Retriever(run.measured).model, Catalogue.read(self.before.root)
        self.warmer = read_warmer(self.model, run.measured)

        # The item table lists every film, so both logs number them alike.
        _, after, _ = prepared("after", events[~is_held | is_early | is_scored])
        self.held, self.folder = self.catalogue.vocabulary.encode(held.astype(str)), after.arrivals("held")
        phases = recipe.cold_start.phases
        write_parquet(
            find_arrivals(read_users(spark, after), self.held, self.held[:0], phases, recipe.model.history), self.folder
        )
        self.arrivals = Arrivals.read(self.folder, self.model, "train", len(phases), replayed=False)
        self.users, self.eligible = read_folder(after.users), Catalogue.read(after.root).column("count_with_test") > 0

    def score(self, model, start="test_start"):
        """Hit@100 on the held-out items, and on all."""
        everything, ends = Queries.from_users(self.users), self.users[start].to_numpy()
        queries, targets = everything.until(ends), everything.histories.between(ends, ends + 1).last(1)
        search = ExactSearch(item_vectors(model.eval()), self.eligible)
        hits = (search.search(user_vectors(model, queries), 100, queries.histories).items == targets).any(1)
        return hits[np.isin(targets[:, 0], self.held)].mean(), hits.mean()

    def warmed(self, events):
        phases = self.recipe.cold_start.phases.index(events) + 1
        known = Arrivals(
            self.arrivals.items, None, self.arrivals.sums[:, : phases + 1], self.arrivals.events[:, : phases + 1]
        )
        with with_rows(self.model, self.held, warm_rows(self.model, self.warmer, known, self.held)):
            return self.score(self.model)

    def fine_tuned(self, events, rows):
        """The model after each pass over the same clicks, with the job's own loss, sampler and optimiser."""
        phase = self.recipe.cold_start.phases.index(events)
        clicks = read_folder(self.folder).filter((pc.field("segment") == 0) & (pc.field("phase") <= phase))
        queries, model = Queries.from_users(clicks), copy.deepcopy(self.model)
        model.requires_grad_(False).items.ids.requires_grad_().weight.data[self.held] = rows
        windows = np.column_stack([queries.histories.last(model.reach), clicks["item"].to_numpy()])
        columns = {"items": windows, "user": queries.users, "profile": queries.profiles}
        recipe = override(self.recipe, "negatives.fresh=true")
        objective = Objective(Setup(recipe, self.catalogue, 0, self.windows, Ranks(), model, None))
        optimiser, frozen = (
            Optimiser(objective, recipe.train, Ranks()),
            ~np.isin(np.arange(len(self.eligible)), self.held),
        )
        for done in range(1, max(PASSES) + 1):
            objective.begin_epoch("train", 0)
            for step, part in enumerate(torch.randperm(len(windows)).split(BATCH)):
                batch = Batch(
                    {name: torch.tensor(each)[part].long() for name, each in columns.items()}, 1, 99 * done + step
                )
                objective(batch).backward()
                optimiser.step(self.recipe.train.final_rate)
                # As in the paper, only the new items' rows learn.
                model.items.ids.weight.data[frozen] = self.model.items.ids.weight.data[frozen]
            if done in PASSES:
                yield done, model

    def rows(self):
        torch.manual_seed(self.recipe.seed)
        starts = {
            "random rows": torch.randn(len(self.held), self.recipe.model.embedding) * INITIAL_SCALE,
            "the mean": mean_row(self.model, self.catalogue.column("count")),
        }
        for events in EVENTS:
            for name, rows in starts.items():
                scores = {
                    passes: (self.score(model, "validation_start")[1], self.score(model))
                    for passes, model in self.fine_tuned(events, rows)
                }
                yield events, f"fine-tuned from {name}, as the job does", *scores[self.recipe.train.final_epochs][1]
                yield events, f"fine-tuned from {name}, passes by validation", *max(scores.values())[1]
            yield events, "MWUF", *self.warmed(events)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / "data", help="the folder that holds ml-1m")
    parser.add_argument("--seeds", type=int, default=3)
    options, rows = parser.parse_args(), []
    with spark_session(load_settings(str(ROOT / "conf/movielens-1m.toml")), input_bytes=0) as spark:
        for seed in range(options.seeds):
            with TemporaryDirectory() as scratch:
                rows += Trial(spark, options.data, Path(scratch), seed).rows()
    results = pd.DataFrame(rows, columns=["clicks", "method", "Hit@100 on them", "Hit@100 overall"])
    print(results.groupby(["clicks", "method"], sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
