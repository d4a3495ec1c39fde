import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_spark.errors import RecallError
from recall_spark.storage import FORMAT, locate
from recall_spark.tables.manifests import IndexCard
from recall_spark.tables.ragged import Membership
from recall_spark.tables.vocabulary import FIRST_ID, PADDING, UNKNOWN, Vocabulary
from tests.support import ragged

lists = st.lists(st.lists(st.integers(2, 20), max_size=8), min_size=1, max_size=6)
ids = st.lists(st.text(max_size=4))


@given(ids, ids)
def test_extending_a_vocabulary_renumbers_nothing(first, second):
    before = Vocabulary().extended(first)
    after = before.extended(second)
    assert after.encode(first).tolist() == before.encode(first).tolist()
    assert after.decode(after.encode(first + second)).to_pylist() == first + second
    assert len(after) == FIRST_ID + len({*first, *second})


def test_padding_and_unknown_stay_apart_from_each_other_and_from_ids():
    assert Vocabulary(["7", "007", "NA"]).encode([None, "8", "007", "7", "NA"]).tolist() == [PADDING, UNKNOWN, 3, 2, 4]


@given(lists, st.integers(1, 10))
def test_last_keeps_the_newest_and_pads_on_the_left(values, width):
    assert ragged(values).last(width).tolist() == [([PADDING] * width + each)[-width:] for each in values]


@given(lists)
def test_keeping_and_membership_agree_with_python(values):
    packed = ragged(values)
    assert packed.keeping(packed.values % 2 == 0).to_arrow().to_pylist() == [
        [v for v in each if v % 2 == 0] for each in values
    ]
    found = Membership(packed).contains(np.arange(len(values))[:, None], np.arange(22)[None])
    assert [set(np.flatnonzero(row)) for row in found] == [set(each) for each in values]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / IndexCard.filename).write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(RecallError, match="upgrade recall-spark"):
        IndexCard.read(locate(str(tmp_path)))
