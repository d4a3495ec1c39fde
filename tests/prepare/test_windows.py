from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_spark.config.loading import load_settings
from recall_spark.nightly.mining import find_miner
from recall_spark.prepare.cutting import Cutter
from recall_spark.prepare.flat import flat_folder, write_flat
from recall_spark.prepare.negatives import STORED_PER_TARGET, MinedPools, exposed_pools
from recall_spark.prepare.recipe import derive_recipe
from recall_spark.prepare.windows import ensure_windows
from recall_spark.retrieval.retriever import Retriever
from recall_spark.retrieval.towers import Queries
from recall_spark.tables.catalogue import Catalogue, read_folder
from recall_spark.tables.manifests import SEGMENTS, Dataset
from recall_spark.tables.vocabulary import PADDING, UNKNOWN
from tests.support import items_by_id, prepare_dataset, ragged, recipe_for, settings_for, users_by_number, write_csv


def as_users(histories, **columns):
    return pa.record_batch({"user": range(len(histories)), "items": ragged(histories).to_arrow(), **columns})


def attached(row, column, length):
    """Each real target of a window with its own negatives."""
    negatives = np.reshape(row[column], (length, STORED_PER_TARGET))
    return [
        (row["items"][slot - length], set(negatives[slot])) for slot in range(length) if row["items"][slot - length - 1]
    ]


@given(st.lists(st.lists(st.integers(2, 99), max_size=20), min_size=1), st.integers(1, 6), st.integers(1, 6))
def test_every_event_but_the_first_is_a_target_once_with_its_own_history(histories, length, history):
    ends, found = np.array([len(each) for each in histories]), Counter()
    for windows in Cutter(length, history, seed=0).cut(as_users(histories), ends * 0, ends):
        for owner, row in zip(windows.owners, windows.items.tolist(), strict=True):
            found.update(
                (owner, *filter(None, row[at - history : at + 1])) for at in range(history, len(row)) if row[at - 1]
            )
    assert found == Counter(
        (user, *each[max(0, at - history) : at + 1])
        for user, each in enumerate(histories)
        for at in range(1, len(each))
    )


def test_no_table_holds_a_later_event_or_an_own_item_as_a_negative(spark, shop, shop_data):
    folder, users = ensure_windows(spark, recipe_for(shop, shop_data), shop_data), users_by_number(shop_data)
    for segment, end in zip(SEGMENTS, ("validation_start", "test_start", None), strict=True):
        latest = set()
        for row in read_folder(folder.segment(segment)).to_pylist():
            user = users[row["user"]]
            visible, items = user["items"][: user.get(end)], [item for item in row["items"] if item != PADDING]
            assert any(visible[at : at + len(items)] == items for at in range(len(visible)))
            assert not set(row["negatives_word2vec"]) & {*visible, UNKNOWN}
            latest |= {row["user"]} if visible[-len(items) :] == items else set()
        assert len(latest) >= Dataset.read(shop_data.root).users[segment]


def test_one_seed_gives_one_table_under_any_partitioning(spark, shop, shop_data, tmp_path, monkeypatch):
    def table(data, *overrides):
        return read_folder(ensure_windows(spark, recipe_for(shop, data, *overrides), data).segment("train"))

    expected = table(shop_data)
    monkeypatch.setattr("recall_spark.reading.inputs.partitions_for", lambda *_: 7)
    changed = {"spark.sql.files.maxPartitionBytes": "20000", "spark.sql.execution.arrow.maxRecordsPerBatch": "13"}
    try:
        for key, value in changed.items():
            spark.conf.set(key, value)
        assert table(prepare_dataset(spark, load_settings(shop, ["split.method=leave-last-out"]), tmp_path)) == expected
    finally:
        for key in changed:
            spark.conf.unset(key)
    assert table(shop_data, "seed=1") != expected


def test_exposed_pools_are_the_requests_own_and_hold_nothing_later():
    users = as_users([[2, 3, 4, 5]], exposed=[[10, 11, 3, 4, 12]], exposed_before=[[0, 1, 1, 2, 3]])
    (windows,) = Cutter(2, 1, seed=0).cut(users, np.array([0]), np.array([3]))
    assert exposed_pools(windows, np.array([0, 0]), np.array([0, 1])).to_arrow().to_pylist() == [
        [11, 3],
        [10, 11, 3, 4],
    ]


@pytest.mark.parametrize("split", ["time", "leave-last-out"])
def test_exposure_methods_draw_what_was_shown_before_the_cutoff(spark, tmp_path, split):
    clicks = [("ann", f"c{time}", time) for time in range(5)]
    shown = [("ann", f"c{time}|s{time}", time) for time in range(5)] + [("stranger", "x", 0)] * 3
    paths = write_csv(tmp_path / "clicks.csv", clicks), write_csv(tmp_path / "shown.csv", shown)
    overrides = (f"impressions.path={paths[1]}", "impressions.list_separator=|", f"split.method={split}")
    settings = settings_for(
        tmp_path,
        paths[0],
        *overrides,
        "negatives.method={exposed = 1, exposure-random = 1}",
        "negatives.per_window=600",
    )
    data = prepare_dataset(spark, settings, tmp_path / "data")
    recipe, number = (
        derive_recipe(settings, Dataset.read(data.root)),
        {name: row["item"] for name, row in items_by_id(data).items()},
    )
    (row,) = read_folder(ensure_windows(spark, recipe, data).segment("train")).to_pylist()
    assert attached(row, "negatives_exposed", recipe.windows.length) == [
        (number[f"c{at}"], {number[f"s{at}"]}) for at in (1, 2)
    ]
    drawn = Counter(row["negatives_exposure_random"])
    assert set(drawn) == {number[name] for name in ("s0", "s1", "s2", "x")}
    assert drawn[number["x"]] == pytest.approx(300, abs=45)


def test_same_group_negatives_share_the_targets_value(spark, shop, shop_data):
    recipe = recipe_for(shop, shop_data, "negatives.method=same-group", "negatives.group=category")
    category = Catalogue.read(shop_data.root).column("features")[:, 0]
    for row in read_folder(ensure_windows(spark, recipe, shop_data).segment("train")).to_pylist():
        for target, negatives in attached(row, "negatives_same_group", recipe.windows.length):
            assert target not in negatives
            assert set(category[list(negatives)]) == {category[target]}


def test_mined_negatives_are_the_miners_ranks_by_brute_force(spark, shop, shop_data):
    recipe = recipe_for(
        shop,
        shop_data,
        "negatives.method=mined",
        "negatives.mined.ranks=[201, 210]",
        "windows.length=1",
        "train.epochs=1",
        "train.batch=512",
    )
    miner = find_miner(spark, recipe, shop_data, None, None)
    retriever, rows = (
        Retriever(miner),
        read_folder(ensure_windows(spark, recipe, shop_data, miner=miner).segment("train")).to_pylist()[:300],
    )
    histories = ragged([[item for item in row["items"][:-1] if item] for row in rows])
    queries = Queries(
        histories, np.full(len(rows), UNKNOWN), retriever.card.architecture.user_features.unknown(len(rows))
    )
    scores = retriever.user_vectors(queries) @ retriever.item_vectors.T
    ranks = {
        1 + (own[retriever.eligible] > own[item]).sum()
        for row, own in zip(rows, scores, strict=True)
        for item in row["negatives_mined"]
    }
    assert ranks == set(range(201, 211))

    users = read_folder(shop_data.users).combine_chunks().to_batches()[0][:20]
    ends = users["validation_start"].to_numpy()
    (windows,) = Cutter(1, 16, 0).cut(users, np.zeros_like(ends), ends)
    exact, indexed = (
        MinedPools(miner, retriever.catalogue.vocabulary, (101, 200), most)(windows, np.arange(len(windows)), None)
        for most in (10**6, 0)
    )
    assert np.mean([np.isin(indexed.at(row), exact.at(row)).mean() for row in range(len(windows))]) > 0.7


def test_flat_layouts_hold_the_same_examples(spark, shop, shop_data):
    settings, codes = load_settings(shop, ["export.history=3"]), Catalogue.read(shop_data.root).column("features")
    tables = {}
    for layout in ("pointwise", "pairwise", "listwise"):
        write_flat(spark, settings, shop_data, layout)
        tables[layout] = read_folder(flat_folder(settings, shop_data, layout)).to_pylist()

    def examples(rows, values):
        return Counter((row["user"], *row["history"], value) for row in rows for value in values(row))

    users = users_by_number(shop_data).values()
    positives = Counter(
        (user["user"], *([PADDING] * 3 + user["items"])[at : at + 4])
        for user in users
        for at in range(1, user["validation_start"])
    )
    negatives = examples(tables["listwise"], lambda row: row["negatives"])
    assert negatives.total() == 2 * positives.total()
    assert examples(tables["listwise"], lambda row: [row["item"]]) == positives
    assert examples(tables["pairwise"], lambda row: [row["negative"]]) == negatives
    assert examples(tables["pointwise"], lambda row: [row["item"]] * row["label"]) == positives
    assert examples(tables["pointwise"], lambda row: [row["item"]] * (1 - row["label"])) == negatives
    row = tables["pairwise"][0]
    assert [*row["history_features"], row["item_features"], row["negative_features"]] == codes[
        [*row["history"], row["item"], row["negative"]]
    ].tolist()
