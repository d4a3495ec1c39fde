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

from recall_spark.config.sources import Features
from recall_spark.errors import InputError
from recall_spark.prepare.histories import digest
from recall_spark.prepare.sources import UNDECODABLE, Rows
from recall_spark.tables.features import FeatureField, FeatureSpace, Kind, to_numbers

log = logging.getLogger(__name__)

FLAGS = "flags"
BINS = 16
MAX_TOKENS_PER_FIELD = 200_000


@dataclass(frozen=True)
class FeatureTable:
    frame: DataFrame
    """One row an id: `id`, `title` and the struct `features`."""
    source: Features
    rows: int
    digest: str


def select_features(rows: Rows, source: Features, key: str, title: str | None) -> DataFrame:
    names = source.declared
    if names is None:
        others = {str(rows.column(name)) for name in (key, title) if name}
        names = [name for name in rows.names if name.strip() and str(rows.column(name)) not in others]
    columns = [_as_text(rows, name).alias(name.strip()) for name in names if name not in (source.flags or [])]
    if source.flags:
        raised = [F.when(rows.column(name).try_cast("boolean"), name) for name in source.flags]
        columns.append(F.array_compact(F.array(*raised)).alias(FLAGS))
    return rows.frame.select(
        rows.id(key).alias("id"),
        (rows.column(title) if title else F.lit(None)).cast("string").alias("title"),
        # Arrow has no struct without fields.
        F.struct(*columns or [F.lit(None).cast("string").alias(FLAGS)]).alias("features"),
    )


def check_features(section: str, source: Features, frame: DataFrame) -> FeatureTable:
    """Refuse an id with two different rows, since a join would multiply its events."""
    found = (
        frame.groupBy("id")
        .agg(F.count("*").alias("rows"), F.max(F.xxhash64("id", "title", F.to_json("features"))).alias("hash"))
        .agg(
            F.count("*").alias("rows"),
            F.min(F.when(F.col("rows") > 1, F.col("id"))).alias("repeated"),
            F.min(F.when(F.col("id").contains(UNDECODABLE), F.col("id"))).alias("undecodable"),
            digest(F.col("hash")).alias("digest"),
        )
        .collect()[0]
    )
    if found.undecodable is not None:
        raise InputError(f"the {section} id {found.undecodable!r} is not {source.encoding}: set {section}.encoding")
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
        field = FeatureField(
            name=name, kind=kind, slots=source.max_values, separator=source.list_separator, edges=edges
        )
        _, slots, tokens = field.tokens(column)
        fields.append(field.model_copy(update={"slots": int(slots.max(initial=0)) + 1}))
        vocabulary = vocabulary.extended(_shared(tokens))
    return FeatureSpace(fields=fields, tokens=vocabulary.ids.to_pylist())


def _as_text(rows: Rows, name: str) -> Column:
    kind = rows.type(name)
    if isinstance(kind, T.BinaryType):
        return F.hex(rows.column(name))
    return rows.column(name).cast("array<string>" if isinstance(kind, T.ArrayType) else "string")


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
    if np.isnan(numbers).sum() > len(numbers) / 2:
        example = column.drop_null()[int(np.isnan(numbers).argmax())].as_py()
        raise InputError(f"{section}.numeric: column {name!r} mostly holds text, such as {example!r}")
    quantiles = np.nanquantile(numbers, np.arange(1, BINS) / BINS, method="lower") if len(numbers) else []
    return np.unique(quantiles).tolist()


def _shared(tokens: pa.Array) -> pa.Array:
    """The commonest tokens. One that a single row holds says no more than that row's id."""
    counted = pa.Table.from_struct_array(tokens.value_counts()).filter(pc.field("counts") > 1)
    ranked = counted.sort_by([("counts", "descending"), ("values", "ascending")])
    return ranked["values"][:MAX_TOKENS_PER_FIELD]
