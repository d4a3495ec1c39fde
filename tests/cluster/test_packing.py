import itertools

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recall_spark.cluster.packing import pack_numbers, pack_texts, unpack_numbers, unpack_texts


def lengths(lists):
    return np.array([len(each) for each in lists], int)


def after_a_join(cells, skipped):
    """Sliced, and with a null for a user whom the join did not find."""
    return pa.concat_arrays([cells, pa.nulls(1, pa.binary())])[skipped:]


@given(st.lists(st.lists(st.text() | st.just("ÿ\0"), min_size=1), min_size=1), st.integers(0, 1))
def test_packed_texts_come_back_as_given(lists, skipped):
    cells = pack_texts(pa.array(itertools.chain(*lists), pa.string()), lengths(lists))
    assert unpack_texts(after_a_join(cells, skipped)).to_pylist() == list(itertools.chain(*lists[skipped:]))


@given(st.lists(st.lists(st.floats(allow_nan=False)), min_size=1), st.integers(0, 1))
def test_packed_numbers_come_back_as_given(lists, skipped):
    cells = pack_numbers(np.array(list(itertools.chain(*lists)), float), lengths(lists))
    assert unpack_numbers(after_a_join(cells, skipped)).to_arrow().to_pylist() == [*lists[skipped:], []]
