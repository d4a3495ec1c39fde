"""A shop whose every fourth item goes on sale in the last days."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
import torch

from recall_spark.config.loading import load_settings
from recall_spark.datasets.generated import Shop, write_demo
from recall_spark.prepare.arrivals import ensure_arrivals
from recall_spark.prepare.windows import ensure_windows
from recall_spark.retrieval.retriever import Retriever
from recall_spark.retrieval.towers import Queries, read_weights
from recall_spark.tables.catalogue import Catalogue, read_folder, read_table
from recall_spark.tables.layout import ITEM2VEC, RunFolder
from recall_spark.training.cold_items import read_warmer
from recall_spark.training.loop import fit
from recall_spark.training.plan import Plan
from recall_spark.training.ranks import Ranks
from recall_spark.training.warming import Arrivals, fit_warmer, warm_rows
from tests.support import prepare_dataset, ragged, recipe_for, users_by_number

SETTINGS = (
    "train.epochs=4",
    "model.dimension=32",
    "negatives.pool=128",
    "model.item_layers=[32]",
    "item2vec.use=initialise",
    "item2vec.epochs=2",
)
NEVER_CLICKED = 52


@pytest.fixture(scope="module")
def trained(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrivals")
    config = str(write_demo(folder, Shop(users=1_200, items=400)))
    path = load_settings(config).events.path
    clicks = pd.read_csv(path)
    is_on_sale = (clicks.item_id % 4 != 1) | (clicks.timestamp > clicks.timestamp.quantile(0.935))
    clicks[is_on_sale & (clicks.item_id != NEVER_CLICKED)].to_csv(path, index=False)
    data = prepare_dataset(spark, load_settings(config), folder / "data")
    recipe, run = recipe_for(config, data, *SETTINGS), RunFolder(data.root / "run")
    plan = Plan.of(
        recipe, data, ensure_windows(spark, recipe, data), run, arrivals=ensure_arrivals(spark, recipe, data)
    )
    return plan, fit(plan, Ranks(), lambda _: None)


def warmer_of(plan):
    model = Retriever(plan.run.measured).model
    return model, read_warmer(model, plan.run.measured)


def test_the_table_holds_each_items_first_clicks_in_phases_with_only_what_came_before(trained):
    plan, _ = trained
    users, table = users_by_number(plan.data), read_folder(plan.arrivals).to_pandas()
    clicks = pd.DataFrame(
        (item, user["times"][at], user["user"], tuple(user["items"][max(0, at - plan.recipe.model.history) : at]))
        for user in users.values()
        for at, item in enumerate(user["items"])
        if at
    ).sort_values([1, 2])
    assert table.replayed.any() and not table.replayed.all()
    for (item, replayed), rows in table.groupby(["item", "replayed"]):
        first = clicks[clicks[0] == item].head(40 if replayed else 20)
        phases = np.searchsorted([1, 2, 5, 10, 20], np.arange(len(first)), side="right")
        found = zip(rows.phase, rows.user, map(tuple, rows["items"]), strict=True)
        assert sorted(found) == sorted(zip(phases, first[2], first[3], strict=True))


def test_later_clicks_never_change_a_warmed_row(trained):
    plan, _ = trained
    (model, warmer), table = warmer_of(plan), read_folder(plan.arrivals)
    past = plan.data.root / "past"
    past.mkdir()
    table.filter(pc.field("segment") == 0).to_pandas().to_parquet(past / "part.parquet")
    items = np.unique(table.filter(~pc.field("replayed"))["item"])
    whole, cut, later = (
        warm_rows(model, warmer, Arrivals.read(folder, model, segment, 6, replayed=False), items)
        for folder, segment in ((plan.arrivals, "train"), (past, "test"), (plan.arrivals, "test"))
    )
    torch.testing.assert_close(whole, cut, atol=1e-5, rtol=0)
    assert (whole - later).abs().max() > 0.01


def test_each_loss_changes_only_its_own_parameters(trained):
    plan, _ = trained
    model, warmer = warmer_of(plan)
    arrivals = Arrivals.read(plan.arrivals, model, "train", 6, replayed=True)
    evidence = arrivals.evidence(model, arrivals.items, phases=3)
    cold = warmer.cold(evidence, model.item_vectors)
    assert (cold != warmer.start).any(1).all()
    assert all(part.grad is None for part in (*warmer.parameters(), *model.parameters()))

    counts, crowd = Catalogue.read(plan.data.root).column("count"), Queries.from_users(read_folder(plan.data.users))
    fitted = fit_warmer(model, arrivals, counts, crowd, 0.1)
    assert all(network[-1].weight.any() for network in (fitted.scale, fitted.shift))
    assert all(part.grad is None for part in model.parameters())
    fitted(cold.requires_grad_(), evidence).sum().backward()
    assert cold.grad is None


def test_items_are_warmed_where_validation_gains(trained):
    plan, training = trained
    assert training.warming_gains["new"] > 0
    model, warmer = warmer_of(plan)
    counts = Catalogue.read(plan.data.root).column("count_with_validation")
    arrivals = Arrivals.read(plan.arrivals, model, "validation", 6, replayed=False)
    is_new = arrivals.are_new(counts, plan.dataset.log.first_time, plan.dataset.cutoffs.test, 20)
    items = arrivals.items[is_new & (counts[arrivals.items] < 20)]
    saved, again = read_weights(plan.run.measured)["items.ids.weight"][items], warm_rows(model, warmer, arrivals, items)
    # Not quite equal, since the clickers' histories now hold warmed items.
    assert len(items) > 20 and torch.cosine_similarity(saved, again).mean() > 0.95


def test_an_item_with_features_and_no_click_is_found_by_those_at_its_shelf(trained):
    retriever = Retriever(trained[0].run.model)
    shelves = [[50, 51, 54], [250, 251, 254]]
    histories = [retriever.catalogue.vocabulary.encode(map(str, shelf)).tolist() for shelf in shelves]
    profiles = retriever.card.architecture.user_features.unknown(2)
    queries = Queries(ragged(histories), np.ones(2, int), profiles)
    lists = retriever.exact.search(retriever.user_vectors(queries), 100, queries.histories).items
    assert (lists == retriever.catalogue.vocabulary.encode([str(NEVER_CLICKED)])).any(1).tolist() == [True, False]


def test_item2vec_puts_a_shelf_together(trained):
    table = read_table(trained[0].run.model / ITEM2VEC).to_pandas()
    vectors = torch.nn.functional.normalize(torch.tensor(np.stack(table.vector)))
    nearest = (vectors @ vectors.T).fill_diagonal_(-1).argmax(1).numpy()
    shelves = table.item_id.astype(int).to_numpy() // 50
    # One in eight by chance.
    assert (shelves[nearest] == shelves).mean() > 0.5
