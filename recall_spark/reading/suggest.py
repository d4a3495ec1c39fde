"""A commented configuration for a log, from a look at its first rows. No Spark here."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from recall_spark.reading.guesses import Guess, guess_columns, is_calendar, is_compact_date, mostly
from recall_spark.reading.headers import SEPARATORS, UNDECODABLE
from recall_spark.reading.sample import DATE, Sample, sample_log
from recall_spark.storage import locate

STANDARD_NAMES = {"user": "user_id", "item": "item_id", "time": "timestamp", "rating": "rating"}
CLOCK = re.compile(r"(?P<gap>,? |T)\d\d?:\d\d(?P<seconds>:\d\d)?(?P<fraction>\.\d+)?(?P<half> ?[AP]M)?$")
OPTIONS = """
# Item features help most with items that have few clicks.
# [items]
# path = "items.csv"
# title = "title"                 # shown beside the item
# only = { in_stock = [true] }    # recommend only these; the others still train

# [recommend]
# k = 100
# allow_repeats = true            # where people come back to the same items
# exclude = ["gift-card"]
"""


def suggest_configuration(path: str) -> str:
    """TOML that runs as it is, unless day and month cannot be told apart. Each doubt is a comment with CHECK."""
    sample = sample_log(path)
    guesses = guess_columns(sample)
    names = list(sample.names)
    if not sample.has_header:
        for role, guess in guesses.items():
            names[guess.place] = STANDARD_NAMES[role]
    times = [value for value in sample.columns[guesses["time"].place] if value]
    lines = [
        f"# Written from the first {len(sample.columns[0]):,} rows of the log. Look over any line marked CHECK.",
        f"output = {_toml(f'runs/{_run_name(path)}')}",
        "",
        "[events]",
        f"path = {_toml(path)}",
        *_layout(sample, names, guesses),
        *(_column(role, names, sample, guesses[role]) for role in ("user", "item", "time")),
        *_time_format(times),
        *_filters(names, sample, guesses),
    ]
    if not is_calendar(times):
        lines += [
            "",
            "[split]",
            "# CHECK: the times are no dates. If they order all users' events, and not just each user's, use \"time\".",
            'method = "leave-last-out"',
        ]
    return "\n".join([*lines, OPTIONS])


def _run_name(path: str) -> str:
    location = locate(path)
    stem = re.match(r"[\w -]*", location.name)
    name = stem[0] if stem and len(stem[0]) > 1 else location.parent.name
    return re.sub(r"\W+", "-", name).strip("-").lower() or "log"


def _layout(sample: Sample, names: list[str], guesses: dict[str, Guess]) -> Iterator[str]:
    if sample.separator and (not sample.has_header or sample.separator not in SEPARATORS):
        yield f"separator = {_toml(sample.separator)}"
    if not sample.has_header:
        yield f"columns = {_toml(names)}  # the file has no header"
    read = [sample.columns[guesses[role].place] for role in ("user", "item")]
    if sample.separator and any(UNDECODABLE in value for values in (names, *read) for value in values):
        yield '# encoding = "cp1252"  # CHECK: the file is not UTF-8. Name its encoding, or save it as UTF-8'
    if sum("|" in value for value in read[1]) > len(read[1]) / 50:
        yield '# list_separator = "|"  # CHECK: set this if one row names several items'


def _column(role: str, names: list[str], sample: Sample, guess: Guess) -> str:
    example = next(value for value in sample.columns[guess.place] if value)
    doubt = f". CHECK: {guess.doubt}" if guess.doubt else ""
    return f"{role} = {_toml(names[guess.place])}  # such as {_toml(example[:40])}{doubt}"


def _time_format(times: list[str]) -> Iterator[str]:
    if mostly(times, is_compact_date):
        yield f"time_format = {_toml('yyyyMMdd' if len(times[0]) == 8 else 'yyyyMMddHHmmss')}"
        return
    dates = [time for time in times if DATE.match(time) and not re.match(r"\d{4}", time)]
    if len(dates) < len(times) / 2:
        return
    patterns = _date_patterns([CLOCK.sub("", date) for date in dates])
    clocks = [clock for date in dates if (clock := CLOCK.search(date))]
    ending = ""
    if clocks:
        clock = clocks[0]
        ending = "'T'" if clock["gap"] == "T" else clock["gap"]
        ending += "h:mm" if clock["half"] else "H:mm"
        ending += "[:ss]" + ("[.SSSSSS]" if clock["fraction"] else "") + re.sub("[AP]M", "a", clock["half"] or "")
        ending = ending if len(clocks) == len(dates) else f"[{ending}]"
    if len(patterns) == 1:
        yield f"time_format = {_toml(patterns[0] + ending)}"
        return
    yield "# CHECK: the first rows do not show how dates are written. The job stops until time_format says so."
    yield from (f"# time_format = {_toml(pattern + ending)}" for pattern in patterns or ["d/M/yyyy", "M/d/yyyy"])


def _date_patterns(dates: list[str]) -> list[str]:
    """Every pattern that the dates allow. Only a number above 12 rules one out."""
    if named := re.fullmatch(r"\d\d?([ -])([A-Za-z]+)\1\d{4}", dates[0]):
        return [named[1].join(["d", _month(dates), "yyyy"])]
    if re.fullmatch(r"[A-Za-z]+ \d\d?, \d{4}", dates[0]):
        return [f"{_month(dates)} d, yyyy"]
    parts = [found for date in dates if (found := re.fullmatch(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)", date))]
    if not parts:
        return []
    year = "y" * len(parts[0][4])
    orders = [(["d", "M", year], 3), (["M", "d", year], 1), *([([year, "M", "d"], 3)] if year == "yy" else [])]
    return [parts[0][2].join(order) for order, month in orders if all(int(found[month]) <= 12 for found in parts)]


def _month(dates: list[str]) -> str:
    return "MMMM" if any(re.search("[A-Za-z]{4}", date) for date in dates) else "MMM"


def _filters(names: list[str], sample: Sample, guesses: dict[str, Guess]) -> Iterator[str]:
    if kind := guesses.get("kind"):
        values = [value for value, _ in Counter(sample.columns[kind.place]).most_common() if value]
        yield f"# only = {{ {_toml(names[kind.place])} = {_toml(values)} }}  # keep the kinds that show interest"
    if rating := guesses.get("rating"):
        yield f"# at_least = {{ {_toml(names[rating.place])} = 4 }}  # without this, a poor rating counts as a click"


def _toml(value: str | list[str]) -> str:
    # JSON's strings are TOML's, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
