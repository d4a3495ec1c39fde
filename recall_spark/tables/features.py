"""How a feature table's columns become rows of one embedding table."""

from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from recall_spark.tables.ragged import enumerate_counts, to_matrix
from recall_spark.tables.vocabulary import PADDING, UNKNOWN, Vocabulary

Kind = Literal["categorical", "multi_valued", "numeric"]


class FeatureField(BaseModel):
    name: str
    kind: Kind
    slots: int = 1
    """The most values that one row keeps."""
    separator: str = "|"
    edges: list[float] = []
    """A numeric column's bin boundaries."""

    def tokens(self, column: pa.Array) -> tuple[np.ndarray, np.ndarray, pa.Array]:
        """Each value as a token such as `genre=Drama`, after its row and its slot."""
        if self.kind == "numeric":
            numbers = to_numbers(column)
            column = pa.array(np.searchsorted(self.edges, numbers), mask=np.isnan(numbers))
        rows, slots = np.arange(len(column)), np.zeros(len(column), int)
        if self.kind == "multi_valued":
            lists = column if pa.types.is_list(column.type) else pc.split_pattern(column, self.separator)
            rows, slots = enumerate_counts(lists.value_lengths().fill_null(0).to_numpy())
            column = lists.flatten()
        values = pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")
        kept = pc.not_equal(values, "").to_numpy(zero_copy_only=False) & (slots < self.slots)
        return rows[kept], slots[kept], pc.binary_join_element_wise(self.name, values.filter(kept), "=")


class FeatureSpace(BaseModel):
    """A table's fields and their tokens. A row's codes fill each field's slots in turn."""

    fields: list[FeatureField] = []
    tokens: list[str] = []

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokens)

    @property
    def slots(self) -> list[int]:
        return [field.slots for field in self.fields]

    @property
    def signature(self) -> list[tuple[str, Kind]]:
        return [(field.name, field.kind) for field in self.fields]

    def unknown(self, rows: int) -> np.ndarray:
        """Codes of users or items about which nothing is known."""
        row = [code for slots in self.slots for code in [UNKNOWN] + [PADDING] * (slots - 1)]
        return np.tile(np.array(row, np.int32), (rows, 1))

    def fill(self, codes: pa.Array) -> np.ndarray:
        """A column of codes as a matrix, with unknown codes for its nulls."""
        matrix = self.unknown(len(codes))
        if codes.null_count < len(codes):
            matrix[codes.is_valid().to_numpy(zero_copy_only=False)] = to_matrix(codes.drop_null())
        return matrix

    def encode(self, features: pa.StructArray) -> np.ndarray:
        matrix, first_slot = self.unknown(len(features)), 0
        for field in self.fields:
            rows, slots, tokens = field.tokens(pc.struct_field(features, [field.name]))
            matrix[rows, first_slot + slots] = self.vocabulary.encode(tokens)
            first_slot += field.slots
        return matrix


def to_numbers(column: pa.Array) -> np.ndarray:
    """Text as numbers, with NaN for whatever is not a finite one."""
    numbers = pd.to_numeric(column.to_numpy(zero_copy_only=False), errors="coerce").astype(float)
    return np.where(np.isfinite(numbers), numbers, np.nan)
