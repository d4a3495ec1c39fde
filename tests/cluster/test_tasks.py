import itertools

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recall_spark.cluster.tasks import in_whole_groups


@given(st.lists(st.integers(0, 6)).map(sorted), st.integers(1, 5), st.integers(1, 32))
def test_joined_batches_keep_every_row_and_never_split_a_key(keys, batch_rows, wanted):
    batches = pa.table({"key": pa.array(keys, pa.int32())}).to_batches(batch_rows)
    joined = [batch["key"].to_pylist() for batch in in_whole_groups(iter(batches), "key", wanted)]
    assert list(itertools.chain(*joined)) == keys
    assert all(one[-1] < other[0] for one, other in itertools.pairwise(joined))
