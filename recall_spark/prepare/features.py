"""Reading a feature table, and learning its fields and tokens."""

import logging
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recall_spark.config.sources import MAX_VALUES_PER_ROW, Features, Items
from recall_spark.errors import InputError
from recall_spark.prepare.filters import is_true, passes, plain_number, unreadable_number
from recall_spark.prepare.headers import UNDECODABLE, match_column
from recall_spark.prepare.histories import digest
from recall_spark.prepare.rejects import Problem, damage, first_problem
from recall_spark.prepare.sources import CORRUPT_JSON, Rows
from recall_spark.tables.features import FeatureField, FeatureSpace, Kind, to_numbers

log = logging.getLogger(__name__)

FLAGS = "flags"
BINS = 16
MAX_COLUMNS = 500
MAX_TOKENS_PER_FIELD = 1_000_000


@dataclass(frozen=True)
class FeatureTable:
    frame: DataFrame
    """One row an id: `id`, `title`, `available` and the struct `features`."""
    source: Features
    rows: int
    digest: str


def select_features(section: str, rows: Rows, source: Features, key: str, title: str | None) -> DataFrame:
    """Each row's id, title, availability and features, or its `problem`."""
    names = source.declared
    if names is None:
        others = {match_column(name, rows.names) for name in (key, title, CORRUPT_JSON) if name}
        names = [name for at, name in enumerate(rows.names) if name.strip() and at not in others]
    names = [name for name in names if name not in (source.flags or [])]
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"the {section} table has {len(names):,} feature columns, and the limit is {MAX_COLUMNS}: "
            f"name the ones to use in {section}.categorical, {section}.multi_valued and {section}.numeric"
        )
    columns = [_as_text(rows, name, source).alias(name.strip()) for name in names]
    if source.flags:
        raised = [F.when(is_true(rows.column(name)), name) for name in source.flags]
        columns.append(F.array_compact(F.array(*raised)).alias(FLAGS))
    problems = [(rows.is_too_long, Problem.TOO_LONG), (rows.id(key).isNull(), Problem.NO_ID), *damage(rows.id(key))]
    if isinstance(source, Items):
        problems.append((unreadable_number(rows, source), Problem.NO_NUMBER))
    return rows.without_decoration().frame.select(
        rows.id(key).alias("id"),
        (rows.text(title) if title else F.lit(None)).cast("string").alias("title"),
        F.coalesce(passes(rows, source) if isinstance(source, Items) else F.lit(True), F.lit(False)).alias("available"),
        # Arrow has no struct without fields.
        F.struct(*columns or [F.lit(None).cast("string").alias(FLAGS)]).alias("features"),
        first_problem(problems).alias("problem"),
        rows.column(key).cast("string").alias("given_id"),
    )


def check_features(section: str, source: Features, frame: DataFrame) -> FeatureTable:
    """Refuse an id with two different rows, since a join would multiply its events."""
    content = F.concat_ws(" ", "title", F.to_json("features"))
    found = (
        frame.groupBy("id")
        .agg(
            F.count("*").alias("rows"),
            F.max(F.xxhash64("id", "title", "available", F.to_json("features"))).alias("hash"),
            F.bool_or(content.contains(UNDECODABLE)).alias("undecodable"),
        )
        .agg(
            F.count("*").alias("rows"),
            F.min(F.when(F.col("rows") > 1, F.col("id"))).alias("repeated"),
            F.min(F.when(F.col("undecodable"), F.col("id"))).alias("undecodable"),
            digest(F.col("hash")).alias("digest"),
        )
        .collect()[0]
    )
    if found.undecodable is not None:
        log.warning(
            "the %s row %r has text that is not %s: set %s.encoding",
            section,
            found.undecodable,
            source.encoding,
            section,
        )
    if found.repeated is not None:
        raise InputError(f"the {section} table has different rows for the id {found.repeated!r}: keep one")
    if not found.rows:
        raise InputError(f"the {section} table has no row with an id")
    return FeatureTable(frame, source, found.rows, found.digest)


def ids_do_not_match(section: str, in_events: str, in_table: str) -> InputError:
    return InputError(
        f"no id in {section} is one of the events': it has {in_table!r}, and the events have {in_events!r}"
    )


def fit_features(section: str, sample: pa.StructArray, source: Features, earlier: FeatureSpace) -> FeatureSpace:
    """Fields and tokens for a table's rows. Earlier tokens and bins stay as they were."""
    earlier_edges = {field.name: field.edges for field in earlier.fields}
    fields, vocabulary = [], earlier.vocabulary
    for name in (field.name for field in sample.type):
        column = pc.struct_field(sample, [name])
        if source.declared is None:
            kind = dict(earlier.signature).get(name) or _infer_kind(name, column, source.list_separator)
        else:
            kind = _declared_kind(name, source)
        if kind is None:
            if column.null_count < len(column):
                log.info("%s column %r is not used: nearly every value is different", section, name)
            continue
        if pa.types.is_list(column.type) and kind != "multi_valued":
            raise InputError(f"{section} column {name!r} holds lists: name it in {section}.multi_valued")
        edges = (earlier_edges.get(name) or _bin_edges(section, name, column)) if kind == "numeric" else []
        most = source.max_values or MAX_VALUES_PER_ROW + 1
        field = FeatureField(name=name, kind=kind, slots=most, separator=source.list_separator, edges=edges)
        _, slots, tokens = field.tokens(column)
        if slots.max(initial=0) >= MAX_VALUES_PER_ROW:
            raise InputError(
                f"{section} column {name!r} has a row with more than the limit of {MAX_VALUES_PER_ROW} values: "
                f"set {section}.max_values to keep each row's first ones"
            )
        fields.append(field.model_copy(update={"slots": int(slots.max(initial=0)) + 1}))
        vocabulary = vocabulary.extended(_shared(section, name, tokens))
    return FeatureSpace(fields=fields, tokens=vocabulary.ids.to_pylist())


def _as_text(rows: Rows, name: str, source: Features) -> Column:
    kind = rows.type(name)
    if isinstance(kind, T.BinaryType):
        return F.hex(rows.column(name))
    if isinstance(kind, T.ArrayType):
        return rows.column(name).cast("array<string>")
    may_be_numeric = source.list_separator != "," if source.declared is None else name in (source.numeric or [])
    return plain_number(rows.text(name)) if may_be_numeric else rows.text(name)


def _declared_kind(name: str, source: Features) -> Kind | None:
    if name in (source.multi_valued or []) or (name == FLAGS and source.flags):
        return "multi_valued"
    if name in (source.numeric or []):
        return "numeric"
    return "categorical" if name in (source.categorical or []) else None


def _infer_kind(name: str, column: pa.Array, separator: str) -> Kind | None:
    values = column.drop_null()
    if not len(values):
        return None
    if pa.types.is_list(column.type) or pc.mean(pc.match_substring(values, separator)).as_py() > 0.02:
        return "multi_valued"
    distinct = len(values.unique())
    # The size of a brand_id or a zip code means nothing.
    is_code = re.search(r"(?i:(^|[_ ])id|code|zip)$|[a-z]I[dD]$", name)
    if not is_code and distinct > 2 * BINS and np.isfinite(to_numbers(values)).mean() > 0.99:
        return "numeric"
    return "categorical" if distinct <= 0.8 * len(values) else None


def _bin_edges(section: str, name: str, column: pa.Array) -> list[float]:
    numbers = to_numbers(column.drop_null())
    if unread := np.isnan(numbers).sum():
        example = column.drop_null()[int(np.isnan(numbers).argmax())].as_py()
        if unread > len(numbers) / 2:
            raise InputError(f"{section}.numeric: column {name!r} mostly holds text, such as {example!r}")
        log.warning("%s column %r: %d values such as %r are no numbers, and so unknown", section, name, unread, example)
    quantiles = np.nanquantile(numbers, np.arange(1, BINS) / BINS, method="lower") if len(numbers) else []
    return np.unique(quantiles).tolist()


def _shared(section: str, name: str, tokens: pa.Array) -> pa.Array:
    """The tokens of two rows or more. One that a single row holds says no more than that row's id."""
    shared = pa.Table.from_struct_array(tokens.value_counts()).filter(pc.field("counts") > 1)["values"]
    if len(shared) > MAX_TOKENS_PER_FIELD:
        raise InputError(
            f"{section} column {name!r} has {len(shared):,} different values, and the limit is "
            f"{MAX_TOKENS_PER_FIELD:,}: group them, or name the other columns in {section}.categorical"
        )
    return shared
