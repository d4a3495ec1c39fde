"""Which of a log's columns is which, by their names and else by their values."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from recall_spark.errors import InputError
from recall_spark.reading.headers import plain_name
from recall_spark.reading.sample import DATE, NUMBER, Sample

# Each role's words, the likeliest first.
WORDS = {
    "time": "timestamp datetime time createdat date ts day position order sequence step",
    "user": "user customer visitor member client account shopper buyer reviewer listener person uid cookie session",
    "item": "item product movie article sku asin stockcode track song book isbn video content iid artist page url",
    "rating": "rating stars score overall",
    "kind": "eventtype event action behavior behaviour interaction type kind",
}
ID_ENDING = "(ids?)?(clicked)?|no|number|key|code|uuid"
MOST_KINDS = 20


@dataclass(frozen=True)
class Guess:
    place: int
    doubt: str | None = None


def guess_columns(sample: Sample) -> dict[str, Guess]:
    """Always a time, a user and an item; a rating and a kind of event where there seems to be one."""
    found: dict[str, Guess] = {}

    def free() -> list[int]:
        taken = {guess.place for guess in found.values()}
        return [at for at, name in enumerate(sample.names) if name and at not in taken and any(sample.columns[at])]

    for role in WORDS if sample.has_header else ():
        if guess := _by_name(role, sample, [at for at in free() if _fits(role, sample.columns[at])]):
            found[role] = guess
    if "time" not in found:
        places = [at for at in free() if is_calendar(sample.columns[at])]
        if len(places) == 1:
            found["time"] = Guess(places[0])
        elif places := places or [at for at in free() if _fits("time", sample.columns[at])]:
            found["time"] = Guess(places[-1], "it is the last column that could hold times")
    for role in ("user", "item"):
        # Ids repeat, unlike a row's own number, and take many values, unlike a rating.
        has_choice = len(free()) > len({"user", "item"} - found.keys())
        places = sorted(free(), key=lambda at: has_choice and _is_unlike_ids(sample.columns[at]))
        if role not in found and places:
            found[role] = Guess(places[0], "no name says so, and it is chosen by its place")
    if missing := [role for role in ("user", "item", "time") if role not in found]:
        raise InputError(
            f"a log needs a user, an item and a time, and none of {sample.names} seems to be the {missing[0]}"
        )
    if not sample.has_header and (places := [at for at in free() if _fits("rating", sample.columns[at])]):
        found["rating"] = Guess(places[0])
    return found


def mostly(values: list[str], test: Callable[[str], object]) -> bool:
    filled = [value for value in values if value]
    return sum(bool(test(value)) for value in filled) > 0.9 * len(filled)


def is_calendar(values: list[str]) -> bool:
    """Dates, dates like 20270102, or epoch times from 1990 to 2040 in any unit."""

    def is_epoch(value: str) -> bool:
        return bool(re.fullmatch(r"\d+(\.\d+)?", value)) and any(6e8 < float(value) / 1e3**n < 2.2e9 for n in range(4))

    return mostly(values, lambda value: DATE.match(value) or is_epoch(value) or is_compact_date(value))


def is_compact_date(value: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?", value))


def _fits(role: str, values: list[str]) -> bool:
    if role == "time":
        return mostly(values, lambda value: DATE.match(value) or NUMBER.fullmatch(value))
    if role in ("rating", "kind"):
        return len(set(values)) <= MOST_KINDS and (role == "kind" or mostly(values, NUMBER.fullmatch))
    return True


def _is_unlike_ids(values: list[str]) -> bool:
    is_counter = values in ([str(n + first) for n in range(len(values))] for first in (0, 1))
    return is_counter or mostly(values, re.compile(r"-?\d+[.,]\d+").fullmatch)


def _by_name(role: str, sample: Sample, places: list[int]) -> Guess | None:
    ranked = []
    for at in places:
        name, values = plain_name(sample.names[at]), sample.columns[at]
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", sample.names[at]).lower())
        for rank, word in enumerate(WORDS[role].split()):
            is_exact = bool(re.fullmatch(f"{word}({ID_ENDING})", name))
            if is_exact or (word in words and role != "kind"):
                is_weak = not is_calendar(values) if role == "time" else values.count("") > len(values) / 2
                ranked.append((is_weak, not is_exact, rank, "id" not in name, at))
                break
    if not ranked:
        return None
    best, *others = sorted(ranked)
    if rivals := [repr(sample.names[other[-1]]) for other in others if other[:2] == best[:2]]:
        return Guess(best[-1], f"it could also be {' or '.join(rivals)}")
    return Guess(best[-1], "its name is not the usual one" if best[1] and role != "time" else None)
