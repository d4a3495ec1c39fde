import json
import subprocess
import sys
import tomllib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from recall_spark.config.loading import parse_settings
from recall_spark.errors import InputError
from recall_spark.reading.inputs import find_inputs
from recall_spark.reading.suggest import suggest_configuration

RECORDS = [{"reviewerID": "A1", "asin": "B7", "overall": 5, "unixReviewTime": 1_400_000_000}] * 2
STANDARD = ("user_id", "item_id", "timestamp")


def suggest(path, content=None):
    if content is not None:
        path.write_text(content)
    text = suggest_configuration(str(path))
    settings = parse_settings(tomllib.loads(text))
    find_inputs(settings)
    return settings, text


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("ratings.csv", "userId,movieId,rating,timestamp\n1,31,2.5,1260759144\n", ("userId", "movieId", "timestamp")),
        ("ratings.dat", "1::1193::5::978300760\n1::661::3::978302109\n", STANDARD),
        ("u.data", "196\t242\t3\t881250949\n186\t302\t3\t891717742\n", STANDARD),
        ("spaces.txt", "2024-03-01 ann tea\n2024-03-02 bob pot\n", STANDARD),
        (
            'my "shop" é.csv',
            "Orders;;;;\n\nOrder No;Product Name;Product ID;Customer ID;Order Date\n1;Tea, green;P1;C1;2024-03-01\n",
            ("Customer ID", "Product ID", "Order Date"),
        ),
        ("de.csv", "nr,kunde,artikel,wann\n1,k1,a1,2024-03-01\n2,k1,a2,2024-03-02\n", ("kunde", "artikel", "wann")),
        ("reviews.jsonl", "\n".join(map(json.dumps, RECORDS)), ("reviewerID", "asin", "unixReviewTime")),
        ("reviews.json", json.dumps(RECORDS, indent=1), ("reviewerID", "asin", "unixReviewTime")),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_columns_are_found_by_name_or_content(tmp_path, name, content, columns):
    settings, text = suggest(tmp_path / name, content)
    assert (settings.events.user, settings.events.item, settings.events.time) == columns
    assert ("CHECK:" in text) == (columns == STANDARD or name == "de.csv")


def test_a_file_without_a_header_gets_names_in_its_own_order(tmp_path):
    settings, _ = suggest(tmp_path / "log.csv", "881250949,196,242,3.5\n891717742,186,302,4.0\n")
    assert settings.events.columns == ["timestamp", "user_id", "item_id", "rating"]


def test_positions_in_parquet_are_split_by_user(tmp_path):
    pq.write_table(pa.table({"user": [1, 1], "item_ids": [[5], [6, 7]], "position": [0, 1]}), tmp_path / "log.parquet")
    settings, _ = suggest(tmp_path / "log.parquet")
    assert (settings.events.item, settings.events.time, settings.split.method) == (
        "item_ids",
        "position",
        "leave-last-out",
    )


def test_day_and_month_are_set_only_where_the_rows_prove_them(spark, tmp_path):
    def time_format(time):
        settings, text = suggest(tmp_path / "log.csv", f"user_id;item_id;timestamp\nu;a;{time}\n")
        assert ("# time_format" in text) == (settings.events.time_format is None)
        return settings.events.time_format

    assert time_format("01/02/2024") is time_format("13/02/24") is None
    times = ["13/02/2024", "2/13/2024 1:05 PM", "13.02.2024 13:05:09.25", "13-Feb-2024", "Feb 13, 2024", "20240213"]
    days = [F.to_timestamp(F.lit(time), time_format(time)).cast("date").cast("string") for time in times]
    assert set(spark.range(1).select(*days).head()) == {"2024-02-13"}


@pytest.mark.parametrize(("content", "message"), [("user,item\n1,2\n", "three columns"), ("user,item,c\na,b,c\n", "")])
def test_a_file_that_is_no_log_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message or "header|time"):
        suggest(tmp_path / "log.csv", content)


def test_suggesting_imports_no_spark():
    code = "import sys, recall_spark.reading.suggest; print('pyspark' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
