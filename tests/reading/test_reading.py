import gzip
import json
from contextlib import contextmanager
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recall_spark.cluster.packing import unpack_numbers, unpack_texts
from recall_spark.cluster.session import spark_session
from recall_spark.errors import InputError, RecallError
from recall_spark.reading.events import select_events
from recall_spark.reading.headers import HEAD_BYTES
from recall_spark.reading.inputs import find_inputs
from recall_spark.reading.rejects import Problem
from recall_spark.reading.sources import read_source, union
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
NAMES = ("user_id", "item_id", "timestamp")
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
EXPECTED = {
    "007": (["9223372036854775807", "b", "a"], [START, START + DAY, START + DAY]),
    "7": (["NA"], [START]),
    "é": (["本"], [START]),
}


def text(separator=",", header=NAMES, time=str, end="\n", cell="{}"):
    rows = [*([header] if header else []), *((user, item, time(at)) for user, item, at in ROWS)]
    return "".join(separator.join(map(cell.format, row)) + end for row in rows)


def formatted(pattern):
    return lambda at: datetime.fromtimestamp(at, UTC).strftime(pattern)


def histories(spark, tmp_path, path, *overrides):
    inputs = read(spark, settings_for(tmp_path, path, *overrides))
    rows = inputs.events.histories.toArrow()
    inputs.release()
    cells = zip(rows["user_id"].to_pylist(), rows["items"], rows["times"], strict=True)
    return {
        user: (unpack_texts(pa.array([items])).to_pylist(), unpack_numbers(pa.array([times])).values.tolist())
        for user, items, times in cells
    }


def events_by_file(spark, tmp_path, files, *overrides):
    """Each file's accepted events and problems, from one scan of a folder that holds them all."""
    folder = tmp_path / "my clicks é [1]"
    folder.mkdir()
    for name, content in files.items():
        path = folder / f"{name}.csv{'.gz' * name.endswith('gzip')}"
        path.write_bytes(gzip.compress(content.encode()) if name.endswith("gzip") else content.encode())
    settings, found = settings_for(tmp_path, folder, *overrides), {name: [] for name in files}
    with spark_session(settings):
        parts = read_source(spark, "events", settings.events, find_inputs(settings)["events"], NAMES)
        events = union(
            [select_events(part.without_decoration(), settings.events, (None, None), True) for part in parts]
        )
        for row in events.collect():
            found[row.file.rpartition("/")[2].partition(".")[0]].append(row.problem or row[:3])
    return found


def with_notes(note, end="\n"):
    return f"user_id,item_id,timestamp,note{end}" + "".join(f"{u},{i},{t},{note}{end}" for u, i, t in ROWS)


def test_ordinary_exports_read_alike(spark, tmp_path):
    header, *lines = text().splitlines(keepends=True)
    times = [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d 00:00", "%Y-%m-%d 00:00:00", "%Y-%m-%d 00:00:00,000"),
        *("%Y-%m-%dT00:00:00.000Z", "%Y-%m-%dT00:00Z", "%Y-%m-%d 00:00:00 UTC", "%Y-%m-%dT02:00:00+02:00"),
        *("%Y-%m-%d 01:00+01:00", "%Y-%m-%d 01:00:00+01", "%Y-%m-%d 01:00:00 +0100", "%Y/%m/%d 09:00:00 Asia/Tokyo"),
    ]
    files = {
        "clean": text(),
        "windows": "\ufeff" + text(";", (" User_ID", "Item Id ", "Timestamp"), end="\r\n\r\n"),
        "quoted-gzip": text("\t", cell='"{}"'),
        "spaced": text(", ", cell='"{}"'),
        "old-mac": text(end="\r"),
        "title": "\ufeffClicks in March\n\nExported,by ann,2024-04-01\n" + text(),
        "excel": "sep=;\r\n" + text(";", end=";\r\n") + ";;;\r\nTotal;;5;\r\n",
        "joined": "".join([header, *lines[:2], " \n,,\n\ufeff", header.upper(), *lines[2:]]),
        "line-breaks": "\ufeff" + with_notes('"says ""hi""\nu,i,5,\n"', end="\r\n"),
        "mixed-line-ends": text()
        .replace("timestamp", '"timestamp"')
        .replace("\n", ',"a\nb"\n')
        .replace(',"a\nb"', ",n", 1)
        .replace('"\n', '"\r\n', 2),
        "database": "".join([header, "-------,-------,---------\n", *lines, "\n(5 rows affected)\n"]),
        "inches": with_notes('12" wide'),
        "mixed-times": text(time=lambda at: at * 1000 if at == START else formatted("%Y-%m-%d")(at)),
        **{f"epoch{ending}".replace(".", "-"): text(time=f"{{}}{ending}".format) for ending in (".0", "000", "0" * 9)},
        **{f"time{n}": text(time=formatted(pattern), cell='"{}"') for n, pattern in enumerate(times)},
    }
    with caller_in_tokyo(spark):
        assert events_by_file(spark, tmp_path, files) == dict.fromkeys(files, ROWS)


@contextmanager
def caller_in_tokyo(spark):
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    yield
    assert spark.conf.get("spark.sql.session.timeZone") == "Asia/Tokyo"
    spark.conf.unset("spark.sql.session.timeZone")


@pytest.mark.parametrize(
    ("name", "content", "overrides"),
    [
        (
            "told.dat",
            text("::", None, formatted("%d/%m/%Y")).encode(),
            ['events.columns=["user_id", "item_id", "timestamp"]', "events.time_format=d/M/yyyy"],
        ),
        ("unicode.txt", ("\ufeff" + text("\t", end="\r\n")).encode("utf-16-le"), ["events.encoding=utf-16le"]),
        ("lines.jsonl", "\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"), []),
        ("array.json", json.dumps(RECORDS, indent=2).encode(), []),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_read_alike(spark, tmp_path, name, content, overrides):
    (tmp_path / name).write_bytes(content)
    assert histories(spark, tmp_path, tmp_path / name, *overrides) == EXPECTED


def test_a_row_that_is_damaged_or_ambiguous_is_never_an_event(spark, tmp_path):
    problems = {
        "NULL,a,1": Problem.NO_USER,
        "u,\\N,1": Problem.NO_ITEM,
        "u,a": Problem.NO_TIME,
        "u,a,01/02/2024": Problem.NO_TIME,
        "u,a,2024-02-30": Problem.NO_TIME,
        "u,a,2024-07-01 09:00:00 BST": Problem.NO_TIME,
        "u,a,1.70928E+12": Problem.NO_TIME,
        "u,a,NaN": Problem.NO_TIME,
        "u,a,7,1": Problem.TOO_LONG,
        "u,9.22337E+18,1": Problem.ROUNDED,
        "None,1e5,1e3": ("None", "1e5", 1000),
    }
    found = events_by_file(spark, tmp_path, {"log": "\n".join([",".join(NAMES), *problems])})
    assert found["log"] == list(problems.values())


def test_parquet_text_that_is_not_utf8_is_rejected_and_shifts_no_other_id(spark, tmp_path):
    items = pa.array([b"L'Ha\xff", b"b", b"c"]).view(pa.string())
    pq.write_table(pa.table([["u", "u", "v"], items, [1, 2, 3]], NAMES), tmp_path / "log.parquet")
    found = histories(spark, tmp_path, tmp_path / "log.parquet", "events.max_rejected_share=0.5")
    assert found == {"u": (["b"], [2]), "v": (["c"], [3])}


def test_a_large_file_is_split_until_a_late_line_break_shows(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("recall_spark.reading.files.SMALL_BYTES", HEAD_BYTES)
    rows = [("u", "a", 1, "x" * HEAD_BYTES), ("v", "a", 1, '"one\nw,b,2,\nthree"')]
    path = write_csv(tmp_path / "log é.csv", rows, "user_id,item_id,timestamp,note")
    assert [layout.multiline for layout in find_inputs(settings_for(tmp_path, path))["events"].layouts] == [False]
    assert set(histories(spark, tmp_path, path)) == {"u", "v"}


def test_a_quote_that_never_closes_swallows_no_row(spark, tmp_path, caplog):
    log = text().replace("\n", ",note\n", 1).replace("\n7,", ',"open\n7,')
    assert events_by_file(spark, tmp_path, {"log": log})["log"] == ROWS
    assert "line 2 of" in caplog.text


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
    with caller_in_tokyo(spark):
        assert histories(spark, tmp_path, "unused", 'events={table = "clicks"}') == EXPECTED


def test_filters_and_lists(spark, tmp_path, caplog):
    caplog.set_level("INFO", "recall_spark")
    rows = [("u", "a|b", 1, "buy", 5), ("u", "c", 2, "view", 5), ("u", "d", 3, "buy", 1.5)]
    path = write_csv(tmp_path / "log.csv", rows, "user_id,item_id,timestamp,kind,stars")
    overrides = ('events.only.kind=["buy"]', "events.at_least.stars=2", "events.list_separator=|")
    assert histories(spark, tmp_path, path, *overrides)["u"][0] == ["a", "b"]
    assert "leave out 1 with 'buy, 1.5', 1 with 'view, 5'" in caplog.text


def test_filters_read_values_as_people_write_them(spark, tmp_path):
    kept = ["buy;4,5;TRUE", " Buy ;4.0;1", "buy;1.250,5;yes", "2.0;5;t"]
    dropped = ["view;5;true", "view;n/a;true", "buy;3,5;true", "buy;;true", "buy;5;false"]
    unreadable = ["buy;1,250;true", "buy;#DIV/0!;true", "buy;NaN;true"]
    lines = [f"u;a;{n};{cells}" for n, cells in enumerate([*kept, *dropped, *unreadable])]
    log = "\n".join(["user_id;item_id;timestamp;kind;stars;human", *lines, "cut;short"])
    filters = ('events.only={kind = ["buy", 2], human = true}', "events.at_least.stars=4")
    assert events_by_file(spark, tmp_path, {"log": log}, *filters)["log"] == [
        *(("u", "a", n) for n in range(len(kept))),
        *[Problem.NO_NUMBER] * len(unreadable),
        Problem.NO_TIME,
    ]


@pytest.mark.parametrize(
    ("name", "content", "overrides", "message"),
    [
        ("typo.csv", with_notes("buy").encode(), ["events.only.note=by"], r"events\.only.*leaves out 5 with 'buy'"),
        ("mixed.csv", (text(time=formatted("%Y-%m-%d")) + "u,a,45352\n").encode(), [], "among dates.*'45352'"),
        ("joined.csv", (text() + text(header=("item_id", "user_id", "timestamp"))).encode(), [], "second header"),
        ("cut.jsonl", json.dumps(RECORDS[0]).encode() + b'\n{"user_id": "7', [], r"1 rows \(50.0%\)"),
        ("rare.csv", text().encode(), ["events.encoding=palmos"], "palmos"),
        ("log.csv", text().encode(), ["events.time_format=yyyy-MM-ddTHH"], "time_format"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[-6:] else "",
)
def test_a_log_that_cannot_be_read_as_meant_stops_the_job(spark, tmp_path, name, content, overrides, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(RecallError, match=message):
        read(spark, settings_for(tmp_path, tmp_path / name, *overrides))


def test_the_digest_follows_content_and_order_but_not_later_events(spark, tmp_path):
    def digest(rows):
        inputs = read(spark, settings_for(tmp_path, write_csv(tmp_path / "log.csv", rows), "as_of=2024-03-03"))
        inputs.release()
        return inputs.digest

    assert digest(ROWS) == digest([("7", "later", START + 2 * DAY), *ROWS]) != digest(ROWS[::-1])


def test_unusable_rows_are_counted_saved_and_beyond_a_share_stop_the_job(spark, tmp_path):
    path = write_csv(tmp_path / "log.csv", [*ROWS, ("", "a", 1), ("u", "a", "01/02/2024"), ("", "", ""), NAMES])
    with pytest.raises(InputError, match=r"2 rows \(28.6%\) cannot be used.*'01/02/2024'.*events\.time_format"):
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
        (gzip.compress(text().encode(), mtime=0), r"end in \.gz"),
        (text().encode("utf-16"), r"events\.encoding"),
        (b"My title\nuser,item_id,timestamp\n", r"its columns are \['user'"),
        ((with_notes('"a\nb"') + 'u,a,1,"open\nu,b,2,\n').encode(), r"line 12 .* events\.multiline"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_missing_file_or_column_is_found_without_spark(tmp_path, content, message):
    if content is not None:
        (tmp_path / "log.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        find_inputs(settings_for(tmp_path, tmp_path / "log.csv"))
