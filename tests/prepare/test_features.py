import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from recall_spark.config.sources import MAX_VALUES_PER_ROW, Items
from recall_spark.errors import InputError
from recall_spark.prepare.catalogue import build_catalogue
from recall_spark.prepare.features import MAX_TOKENS_PER_FIELD, fit_features
from recall_spark.reading.exclusions import read_excluded
from recall_spark.reading.features import MAX_COLUMNS, FeatureTable
from recall_spark.reading.inputs import Inputs, Log
from recall_spark.tables.features import FeatureField, FeatureSpace
from recall_spark.tables.layout import COUNTS
from tests.support import read, settings_for, write_csv

TABLE = """sep=;
Item Id;name;price;stock\r
007;"Tea\nfor two";9,5;3\r
7;Pot;1.250,75;0
NA;NULL;1,250.75;\r
;Lost;1;1
Total;;2512;4
"""


def read_items(spark, tmp_path, table, *overrides):
    (tmp_path / "items.csv").write_bytes(table.encode())
    log = write_csv(tmp_path / "log.csv", [("u", "007", 1)])
    inputs = read(spark, settings_for(tmp_path, log, f"items.path={tmp_path}/items.csv", *overrides))
    rows = inputs.items.frame.toArrow().sort_by("id").to_pylist()
    inputs.release()
    return rows


def test_a_spreadsheets_table_is_read_and_a_row_without_an_id_is_saved(spark, tmp_path, caplog):
    settings = ("items.title=name", "items.at_least.stock=1", "items.max_rejected_share=0.3")
    assert read_items(spark, tmp_path, TABLE, *settings) == [
        {"id": "007", "title": "Tea\nfor two", "available": True, "features": {"price": "9.5", "stock": "3"}},
        {"id": "7", "title": "Pot", "available": False, "features": {"price": "1250.75", "stock": "0"}},
        {"id": "NA", "title": None, "available": False, "features": {"price": "1250.75", "stock": None}},
    ]
    assert pq.read_table(tmp_path / "rejected/items")["title"].to_pylist() == ["Lost"]
    assert "items: 1 rows (25.0%) cannot be used" in caplog.text


def test_too_many_columns_are_refused(spark, tmp_path):
    with pytest.raises(InputError, match=f"limit is {MAX_COLUMNS}.*items.categorical"):
        read_items(spark, tmp_path, ",".join(["item_id", *(f"c{n}" for n in range(MAX_COLUMNS + 1))]))


def fit(column, **settings):
    return fit_features("items", pa.StructArray.from_arrays([column], ["tags"]), Items(**settings), FeatureSpace())


def test_a_list_is_cut_short_only_on_request():
    lists = pa.array([[str(n) for n in range(MAX_VALUES_PER_ROW + 1)]] * 2)
    assert fit(pc.list_slice(lists, 1)).slots == [MAX_VALUES_PER_ROW]
    assert fit(lists, max_values=3).slots == [3]
    with pytest.raises(InputError, match=r"items\.max_values"):
        fit(lists)


def test_too_many_different_values_are_refused():
    values = pa.array(np.arange(MAX_TOKENS_PER_FIELD + 1).repeat(2)).cast(pa.string())
    with pytest.raises(InputError, match="'tags' has 1,000,001 different values"):
        fit(values, categorical=["tags"])


def eligible(excluded=(), has_fields=True, in_stock=("sold", "new"), **settings):
    """Of a listed and clicked `sold` and `gone`, a clicked `unlisted` and a listed `new`."""
    counts = pa.table({"item_id": ["sold", "gone", "unlisted"], **{name: [1, 1, 1] for name in COUNTS.values()}})
    ids = ["sold", "gone", "new"]
    available = [name in in_stock or "only" not in settings for name in ids]
    listing = pa.table({"id": ids, "title": ids, "available": available, "features": [{"shelf": "a"}] * 3})
    space = FeatureSpace(fields=[FeatureField(name="shelf", kind="categorical")] * has_fields, tokens=["shelf=a"])
    inputs = Inputs(Log(None, None, excluded), None, None, FeatureTable(None, Items(**settings), 3, ""))
    items = {row["item_id"]: row for row in build_catalogue([counts], listing, space, None, inputs).table.to_pylist()}
    assert (items["gone"]["count"], items["gone"]["features"]) == (1, items["sold"]["features"])
    return {name for name, row in items.items() if row["eligible"]}


def test_what_may_be_recommended(caplog):
    assert eligible() == {"sold", "gone", "unlisted", "new"}
    assert eligible(only_listed=True) == {"sold", "gone", "new"}
    assert eligible(only={"in_stock": [True]}) == {"sold", "new"}
    assert eligible(["gone", "new", "typo"]) == {"sold", "unlisted"}
    assert "'typo'" in caplog.text
    assert eligible(has_fields=False) == {"sold", "gone", "unlisted"}


def test_leaving_nothing_to_recommend_names_the_setting():
    with pytest.raises(InputError, match=r"items\.only"):
        eligible(in_stock=(), only={"in_stock": [True]})
    with pytest.raises(InputError, match=r"recommend\.exclude"):
        eligible(["sold", "gone", "unlisted", "new"])


@pytest.mark.parametrize(
    "content", ["007\nNA\n", '\ufeffItem_ID\r\n"007"\r\n\r\nNA', "why;item_id\nold;007\nx;NA\n;\n", None]
)
def test_a_file_of_exclusions_may_be_a_list_or_a_table(tmp_path, content):
    path = tmp_path / ("banned.csv" if content else "banned.parquet")
    if content:
        path.write_bytes(content.encode())
    else:
        pq.write_table(pa.table({"sku": ["007", "NA", None]}), path)
    settings = settings_for(tmp_path, "unused", f"recommend.exclude_path={path}", "recommend.exclude=[7]")
    assert read_excluded(settings) == ["007", "7", "NA"]


@pytest.mark.parametrize(
    ("content", "message"), [(None, "cannot read"), ("sku,why\na,b\n", "none is called 'item_id'")]
)
def test_exclusions_that_cannot_be_read_stop_the_job(tmp_path, content, message):
    if content:
        (tmp_path / "banned.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_excluded(settings_for(tmp_path, "unused", f"recommend.exclude_path={tmp_path}/banned.csv"))
