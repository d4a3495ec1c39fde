"""Learning a feature table's fields and tokens."""

import logging
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recall_spark.config.sources import MAX_VALUES_PER_ROW, Features
from recall_spark.errors import InputError
from recall_spark.reading.features import FLAGS
from recall_spark.tables.features import FeatureField, FeatureSpace, Kind, to_numbers

log = logging.getLogger(__name__)

BINS = 16
MAX_TOKENS_PER_FIELD = 1_000_000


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
