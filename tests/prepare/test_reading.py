import gzip
import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recall_spark.errors import InputError
from recall_spark.prepare.inputs import find_inputs
from tests.support import read, settings_for, write_csv

DAY = 86_400
START = int(datetime(2024, 3, 1, tzinfo=UTC).timestamp())
ROWS = [
    ("007", "b", START + DAY),
    ("7", "NA", START),
    ("007", "9223372036854775807", START),
    ("007", "a", START + DAY),
    ("é", "本", START),
]
EXPECTED = {
    "007": (["9223372036854775807", "b", "a"], [START, START + DAY, START + DAY]),
    "7": (["NA"], [START]),
    "é": (["本"], [START]),
}


def text(separator=",", header=("user_id", "item_id", "timestamp"), time=str, end="\n", cell="{}"):
    rows = [*([header] if header else []), *((user, item, time(at)) for user, item, at in ROWS)]
    return "".join(separator.join(map(cell.format, row)) + end for row in rows)


def formatted(pattern):
    return lambda at: datetime.fromtimestamp(at, UTC).strftime(pattern)


def histories(spark, tmp_path, path, *overrides):
    inputs = read(spark, settings_for(tmp_path, path, *overrides))
    found = {row.user_id: (row["items"], row.times) for row in inputs.events.histories.collect() if row["items"]}
    inputs.release()
    return found


@pytest.mark.parametrize(
    ("name", "content", "overrides"),
    [
        ("clean.csv", text().encode(), []),
        (
            "my clicks é [1].csv",
            text(";", (" User_ID", "ITEM_ID ", "Timestamp"), end="\r\n\r\n").encode("utf-8-sig"),
            [],
        ),
        ("quoted.tsv.gz", gzip.compress(text("\t", cell='"{}"', time=lambda at: at * 1000).encode()), []),
        ("zoned.csv", (text(time=formatted("%Y-%m-%dT02:00:00+02:00")) + ",,\n").encode(), []),
        (
            "dates.dat",
            text("::", None, formatted("%Y/%m/%d")).encode(),
            ['events.columns=["user_id", "item_id", "timestamp"]'],
        ),
        ("told.csv", text(time=formatted("%d/%m/%Y")).encode(), ["events.time_format=dd/MM/yyyy"]),
        (
            "lines.jsonl",
            "\n".join(json.dumps({"user_id": u, "item_id": i, "timestamp": t}) for u, i, t in ROWS).encode(),
            [],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ordinary_exports_read_alike(spark, tmp_path, name, content, overrides):
    (tmp_path / name).write_bytes(content)
    assert histories(spark, tmp_path, tmp_path / name, *overrides) == EXPECTED


def test_ties_follow_file_names_whatever_the_files_sizes_and_column_orders(spark, tmp_path):
    (tmp_path / "log").mkdir()
    write_csv(tmp_path / "log/1.csv", [("u", "z", 5)])
    write_csv(tmp_path / "log/2.csv", [(5, item, "u") for item in "yxw"], "timestamp,item_id,user_id")
    write_csv(tmp_path / "log/3.csv", [("u", item, 5) for item in "vutsr"])
    (tmp_path / "log/_SUCCESS").write_text("not events")
    for path in ("log", "log/*.csv"):
        assert histories(spark, tmp_path, tmp_path / path)["u"][0] == list("zyxwvutsr")


def test_a_date_and_a_look_back_read_only_their_partitions(spark, tmp_path):
    for day in range(1, 6):
        folder = tmp_path / f"log/day=2024-03-0{day}"
        folder.mkdir(parents=True)
        times = pa.array([(START + (day - 1) * DAY) * 10**9], pa.timestamp("ns"))
        pq.write_table(
            pa.table({"user_id": [2**62 + 1], "item_id": [day], "timestamp": times}), folder / "part.parquet"
        )
    (tmp_path / "log/day=2024-03-05/part.parquet").write_bytes(b"still being written")
    period = ("as_of=2024-03-05", "events.lookback_days=2", "events.date_partition=day")
    assert histories(spark, tmp_path, tmp_path / "log", *period) == {
        str(2**62 + 1): (["3", "4"], [START + 2 * DAY, START + 3 * DAY])
    }


def test_a_spark_table_is_a_source_and_the_sessions_settings_survive(spark, tmp_path):
    spark.createDataFrame(ROWS, "user_id string, item_id string, timestamp long").coalesce(1).write.saveAsTable(
        "clicks"
    )
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    settings = settings_for(tmp_path, "unused", 'events={table = "clicks"}')
    assert read(spark, settings).log.events == len(ROWS)
    assert spark.conf.get("spark.sql.session.timeZone") == "Asia/Tokyo"


def test_filters_and_lists(spark, tmp_path):
    rows = [("u", "a|b", 1, "buy", 5), ("u", "c", 2, "view", 5), ("u", "d", 3, "buy", 1.5)]
    path = write_csv(tmp_path / "log.csv", rows, "user_id,item_id,timestamp,kind,stars")
    overrides = ('events.only.kind=["buy"]', "events.at_least.stars=2", "events.list_separator=|")
    assert histories(spark, tmp_path, path, *overrides)["u"][0] == ["a", "b"]


def test_the_digest_follows_content_and_order_but_not_later_events(spark, tmp_path):
    def digest(rows):
        inputs = read(spark, settings_for(tmp_path, write_csv(tmp_path / "log.csv", rows), "as_of=2024-03-03"))
        inputs.release()
        return inputs.digest

    assert digest(ROWS) == digest([("7", "later", START + 2 * DAY), *ROWS]) != digest(ROWS[::-1])


def test_unusable_rows_are_counted_saved_and_beyond_a_share_stop_the_job(spark, tmp_path):
    path = write_csv(tmp_path / "log.csv", [*ROWS, ("", "a", 1), ("u", "a", "01/02/2024")])
    with pytest.raises(InputError, match=r"2 rows \(28.6%\) cannot be used"):
        read(spark, settings_for(tmp_path, path))
    assert pq.read_table(tmp_path / "rejected/events")["problem"].to_pylist() == ["no usable user", "no usable time"]
    assert histories(spark, tmp_path, path, "events.max_rejected_share=0.5") == EXPECTED


def test_the_wrong_encoding_is_named_and_never_merges_ids(spark, tmp_path):
    (tmp_path / "log.csv").write_bytes("user_id,item_id,timestamp\né,a,1\nè,a,2\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"events\.encoding"):
        read(spark, settings_for(tmp_path, tmp_path / "log.csv"))
    assert set(histories(spark, tmp_path, tmp_path / "log.csv", "events.encoding=cp1252")) == {"é", "è"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no file"),
        (b"", "no file"),
        (b"user,item_id,timestamp\n", "no column 'user_id'"),
        (b"PK\x03\x04", "spreadsheet"),
    ],
)
def test_a_missing_file_or_column_is_found_without_spark(tmp_path, content, message):
    if content is not None:
        (tmp_path / "log.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        find_inputs(settings_for(tmp_path, tmp_path / "log.csv"))
