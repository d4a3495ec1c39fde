import itertools
import os
from contextlib import closing

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recall_spark.config.settings import Train
from recall_spark.errors import TrainingError
from recall_spark.storage import locate
from recall_spark.training.launch import run_on_ranks
from recall_spark.training.stream import stream_batches

TWO = Train(workers=2, timeout_seconds=60)


def table(folder, sizes):
    folder = folder / "odd #name?"
    folder.mkdir()
    for number, keys in enumerate(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])):
        pq.write_table(pa.table({"key": keys, "items": [[key, key] for key in keys]}), folder / f"{number}.parquet")
    return locate(str(folder))


def keys(folder, rows, batches, rank=0, ranks=1, seed=0):
    with closing(stream_batches(folder, rows, rank, ranks, [seed])) as stream:
        return [key for batch in itertools.islice(stream, batches) for key in batch["items"][:, 0].tolist()]


def test_a_pass_gives_every_row_once_in_an_order_that_the_seed_decides(tmp_path):
    folder = table(tmp_path, [10] * 9)
    assert sorted(keys(folder, 6, 15)) == list(range(90))
    assert keys(folder, 6, 15) == keys(folder, 6, 15) != keys(folder, 6, 15, seed=1)


@pytest.mark.parametrize("sizes", [[30], [1, 2, 30, 4, 5, 6, 7, 8, 9, 10, 11, 12, 15]], ids=["one group", "uneven"])
def test_ranks_share_the_rows_and_never_run_dry(tmp_path, sizes):
    folder = table(tmp_path, sizes)
    batches = 5 if len(sizes) == 1 else 60
    shares = [keys(folder, 2, batches, rank, 3) for rank in range(3)]
    assert [len(share) for share in shares] == [2 * batches] * 3
    assert sorted(key for share in shares for key in set(share)) == list(range(sum(sizes)))


def test_a_failed_rank_fails_the_job_with_its_own_traceback(spark):
    def work(ranks, report):
        if ranks.rank == 1:
            raise ValueError("only the second rank")
        return ranks.sum(1)

    with pytest.raises(TrainingError, match=r"(?s)rank 1 failed.*in work.*ValueError: only the second rank"):
        run_on_ranks(spark, work, TWO, print)


def test_a_killed_rank_fails_the_job(spark):
    def work(ranks, report):
        return os._exit(9) if ranks.rank == 1 else ranks.sum(1)

    with pytest.raises(TrainingError, match="a rank or its executor died"):
        run_on_ranks(spark, work, TWO, print)


def test_a_local_job_listens_on_loopback_only(spark):
    driver = os.getpid()

    def work(ranks, report):
        processes = [psutil.Process(driver), *psutil.Process(driver).children(recursive=True)]
        found = {
            c.laddr.ip
            for each in processes
            if each.is_running()
            for c in each.net_connections()
            if c.status == "LISTEN"
        }
        ranks.sum(1)
        return found

    assert {address.removeprefix("::ffff:") for address in run_on_ranks(spark, work, TWO, print)} == {"127.0.0.1"}
