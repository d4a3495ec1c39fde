"""The settings `only`, `at_least` and `at_most` as conditions on rows."""

import operator
import unicodedata
from collections.abc import Sequence
from functools import reduce

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recall_spark.config.sources import Filtered
from recall_spark.reading.sources import Rows

MOST_SHOWN = 10


def passes(rows: Rows, source: Filtered) -> Column:
    """Null or false for a row that a filter turns away, as one does every row that is empty in its column."""
    conditions = [_is_one_of(rows.column(name), values) for name, values in source.only.items()]
    conditions += [_number(rows, name) >= least for name, least in source.at_least.items()]
    conditions += [_number(rows, name) <= most for name, most in source.at_most.items()]
    return reduce(operator.and_, conditions, F.lit(True))


def unreadable_number(rows: Rows, source: Filtered) -> Column:
    """Text that a bound cannot judge, in a row that `only` lets through."""
    names = [name for name in {**source.at_least, **source.at_most} if not isinstance(rows.type(name), T.NumericType)]
    unreadable = [rows.text(name).isNotNull() & _number(rows, name).isNull() for name in names]
    kept = [_is_one_of(rows.column(name), values) for name, values in source.only.items()]
    return reduce(operator.and_, kept, reduce(operator.or_, unreadable, F.lit(False)))


def describe_filters(section: str, source: Filtered) -> str:
    filters = {"only": source.only, "at_least": source.at_least, "at_most": source.at_most}
    return " and ".join(f"{section}.{key} = {value}" for key, value in filters.items() if value)


def describe_left_out(rows: Rows, source: Filtered) -> str:
    """The commonest values of the rows that the filters turn away, which shows up a misspelt one."""
    values = F.concat_ws(
        ", ", *(F.coalesce(rows.text(name), F.lit("empty")) for name in dict.fromkeys(source.filtered))
    )
    left_out = rows.without_decoration().frame.where(~F.coalesce(passes(rows, source), F.lit(False)))
    counted = left_out.groupBy(values.alias("values")).count().orderBy(F.desc("count"), "values").head(MOST_SHOWN + 1)
    shown = [f"{count:,} with {values!r}" for values, count in counted[:MOST_SHOWN]]
    return ", ".join([*shown, *["and others"] * (len(counted) > MOST_SHOWN)]) or "no rows"


def plain_number(text: Column) -> Column:
    """4,5 and 1,250.75 and 1.250,75 with a point alone. 1,250 could be either kind, and stays like all other text."""
    with_comma = r"^ *-?(\d+,(\d\d?|\d{4,})|0,\d+|\d{1,3}([. \u00a0\u202f]\d{3})+,\d+) *$"
    return (
        F.when(~text.contains(","), text)
        .when(text.rlike(with_comma), F.translate(text, ",. \u00a0\u202f", "."))
        .when(text.rlike(r"^ *-?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,}) *$"), F.replace(text, F.lit(",")))
        .otherwise(text)
    )


def is_true(column: Column) -> Column:
    """true, yes, y or a number other than 0, in any case; null for what is neither true nor false."""
    text = column.cast("string")
    return F.coalesce(text.try_cast("boolean"), F.nanvl(text.try_cast("double"), F.lit(None)) != 0)


def _number(rows: Rows, name: str) -> Column:
    column = rows.column(name) if isinstance(rows.type(name), T.NumericType) else plain_number(rows.text(name))
    # To Spark, NaN is above every number.
    return F.nanvl(column.try_cast("double"), F.lit(None))


def _is_one_of(column: Column, values: Sequence[str | bool | int | float]) -> Column:
    text = F.lower(F.trim(column.cast("string")))
    spellings = {spelling for value in values for spelling in _spellings(value)}
    conditions = [text.isin(sorted(spellings))] if spellings else []
    conditions += [is_true(column) == value for value in values if isinstance(value, bool)]
    return reduce(operator.or_, conditions)


def _spellings(value: str | bool | int | float) -> list[str]:
    if isinstance(value, bool):
        return []
    if isinstance(value, str):
        return [unicodedata.normalize(form, value.strip().lower()) for form in ("NFC", "NFD")]
    # Text is compared, since a double would take one 19-digit id for another.
    whole = f"{int(value)}" if value == int(value) else None
    written = [whole, f"{whole}.0", f"{whole}.00"] if whole else [f"{value}", f"{value}0"]
    return [*written, *(text.replace(".", ",") for text in written)]
