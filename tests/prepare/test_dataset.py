import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_spark.config.settings import Split
from recall_spark.errors import InputError
from recall_spark.prepare.split import choose_cutoffs
from recall_spark.sampling.distributions import DISTRIBUTIONS
from recall_spark.tables.manifests import Dataset
from recall_spark.tables.vocabulary import FIRST_ID, UNKNOWN
from tests.support import items_by_id, prepare_dataset, settings_for, users_by_number, write_csv

HISTORIES = {"ann": "abcde", "bob": "abaf", "cy": "ab", "di": "c"}
ROWS = [(user, item, time) for user, items in HISTORIES.items() for time, item in enumerate(items)]
LEAVE_LAST_OUT = "split.method=leave-last-out"


def prepared(spark, tmp_path, rows, *overrides):
    return prepare_dataset(
        spark, settings_for(tmp_path, write_csv(tmp_path / "log.csv", rows), *overrides), tmp_path / "data"
    )


def test_leave_last_out_counts_training_events_only(spark, tmp_path):
    data = prepared(spark, tmp_path, ROWS, LEAVE_LAST_OUT)
    users, items = users_by_number(data), items_by_id(data)
    assert sorted(users) == list(range(FIRST_ID, FIRST_ID + 4))
    starts = {row["user_id"]: (row["validation_start"], row["test_start"]) for row in users.values()}
    assert starts == {"ann": (3, 4), "bob": (2, 3), "cy": (1, 1), "di": (1, 1)}
    assert {name: row["count"] for name, row in items.items()} == {"a": 3, "b": 2, "c": 2, "d": 0, "e": 0, "f": 0}
    for name in DISTRIBUTIONS:
        assert sum(items[item][name] for item in "abc") == pytest.approx(1)
    assert Dataset.read(data.root).counts == {"events": 12, "users": 4, "items": 6}


def test_a_time_split_holds_out_the_latest_events_for_everybody(spark, tmp_path):
    data = prepared(spark, tmp_path, ROWS)
    assert Dataset.read(data.root).events == {"train": 9, "validation": 2, "test": 1}


def test_a_log_too_small_to_split_says_so(spark, tmp_path):
    with pytest.raises(InputError, match="too few to split"):
        prepared(spark, tmp_path, [("ann", "a", 1), ("bob", "a", 2)])


@given(st.lists(st.integers(0, 30), min_size=1).map(sorted), st.none() | st.integers(0, 30))
def test_cutoffs_leave_a_test_event_and_hold_out_nothing_that_the_champion_met(times, after):
    cutoffs = choose_cutoffs(np.array(times), Split(), after)
    assert cutoffs.validation <= cutoffs.test <= times[-1]
    assert after is None or after >= times[-1] or cutoffs.validation > after


def test_plain_dates_still_leave_validation_events(spark, tmp_path):
    rows = [(user, f"{user % 5}-{n}", f"2024-03-0{1 + n // 2}") for user in range(30) for n in range(4)]
    assert Dataset.read(prepared(spark, tmp_path, rows).root).events == {"train": 60, "validation": 30, "test": 30}


@pytest.mark.parametrize(("section", "key"), [("users", "user_id"), ("items", "item_id")])
def test_a_table_whose_ids_match_no_event_is_refused(spark, tmp_path, section, key):
    write_csv(tmp_path / "table.csv", [("1.0", "red")], f"{key},colour")
    with pytest.raises(InputError, match=f"no id in {section}.*'1.0'"):
        prepared(spark, tmp_path, ROWS, f"{section}.path={tmp_path}/table.csv")


def test_features_are_inferred_and_a_repeated_row_multiplies_nothing(spark, tmp_path):
    rows = [
        (name, f'"Title, {name}\nsecond line"', n % 2, f"x|y{n % 3}", n * 1.5)
        for n, name in enumerate([*"abcde", *range(40)])
    ]
    write_csv(tmp_path / "items.csv", rows + rows[:1], "item_id,name,shelf,tags,price")
    write_csv(
        tmp_path / "users.csv",
        [("ann", "north"), ("ann", "north"), ("bob", "north"), ("zed", "north")],
        "user_id,region",
    )
    data = prepared(
        spark, tmp_path, ROWS, LEAVE_LAST_OUT, f"items.path={tmp_path}/items.csv", f"users.path={tmp_path}/users.csv"
    )
    dataset, items = Dataset.read(data.root), items_by_id(data)
    assert dataset.item_features.signature == [("shelf", "categorical"), ("tags", "multi_valued"), ("price", "numeric")]
    tokens = dataset.item_features.vocabulary.decode(np.array(items["b"]["features"])).to_pylist()
    assert tokens == ["shelf=1", "tags=x", "tags=y1", "price=0"]
    assert items["f"]["eligible"] and items["f"]["features"] == [UNKNOWN, UNKNOWN, 0, UNKNOWN]
    assert items["39"]["eligible"]
    profiles = sorted((row["user_id"], row["profile"]) for row in users_by_number(data).values())
    assert profiles == [("ann", [FIRST_ID]), ("bob", [FIRST_ID]), ("cy", [UNKNOWN]), ("di", [UNKNOWN])]


def test_two_different_rows_for_one_id_are_refused(spark, tmp_path):
    write_csv(tmp_path / "items.csv", [("a", "red"), ("a", "blue")], "item_id,colour")
    with pytest.raises(InputError, match="different rows for the id 'a'"):
        prepared(spark, tmp_path, ROWS, f"items.path={tmp_path}/items.csv")


def test_a_catalogue_past_the_limit_is_refused_before_any_table_is_written(spark, tmp_path):
    log = write_csv(tmp_path / "log.csv", [(event % 9, event % 150, event) for event in range(400)])
    with pytest.raises(InputError, match=r"150 items are more than the 100 whose table fits in train\.max_table_gb"):
        prepare_dataset(spark, settings_for(tmp_path, log, "train.max_table_gb=2.57e-5"), tmp_path / "data")
    assert not (tmp_path / "data").exists()
