"""A rank's share of a window table, streamed by Petastorm in bounded memory."""

import itertools
from collections.abc import Generator, Iterator

import numpy as np
from upath import UPath

from recall_spark.storage import parquet_files
from recall_spark.training.petastorm_bridge import as_url, bridged_petastorm

Rows = dict[str, np.ndarray]
GROUPS_MIXED = 4


def stream_batches(table: UPath, rows: int, rank: int, ranks: int, seed: list[int]) -> Generator[Rows, None, None]:
    """Batches of `rows` rows without end, so that uneven shards still give every rank as many steps."""
    random = np.random.default_rng(seed)
    files = parquet_files(table)
    # Petastorm deals row groups out in turn, so a new order deals new shards. Each file is one row group.
    files = [files[number] for number in random.permutation(len(files))]
    # Whole groups of a small table would make very uneven shards: all ranks read it, and share its rows.
    is_sharded = len(files) >= GROUPS_MIXED * ranks > GROUPS_MIXED
    reader = bridged_petastorm().make_batch_reader(
        [as_url(file.path) for file in files],
        filesystem=table.fs,
        # One thread reads ahead and keeps the order repeatable.
        workers_count=1,
        results_queue_size=GROUPS_MIXED,
        shuffle_row_groups=False,
        num_epochs=None,
        cur_shard=rank if is_sharded else None,
        shard_count=ranks if is_sharded else None,
    )
    with reader:
        groups = (group._asdict() for group in reader)
        if is_sharded:
            yield from _batches(_mixed(groups, len(files[rank::ranks]), random), rows)
        else:
            for batch in _batches(_mixed(groups, len(files), random), rows * ranks):
                yield {name: column[rank * rows : (rank + 1) * rows] for name, column in batch.items()}


def _mixed(groups: Iterator[Rows], per_pass: int, random: np.random.Generator) -> Iterator[Rows]:
    """Shuffle a few row groups together, and never across passes, so that one pass gives every row once."""
    for start in itertools.cycle(range(0, per_pass, GROUPS_MIXED)):
        block = _join(list(itertools.islice(groups, min(GROUPS_MIXED, per_pass - start))))
        order = random.permutation(len(block["key"]))
        yield {name: column.take(order, axis=0) for name, column in block.items()}


def _batches(blocks: Iterator[Rows], rows: int) -> Iterator[Rows]:
    held = next(blocks)
    while True:
        while len(held["key"]) < rows:
            held = _join([held, next(blocks)])
        yield {name: column[:rows] for name, column in held.items()}
        held = {name: column[rows:] for name, column in held.items()}


def _join(parts: list[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
