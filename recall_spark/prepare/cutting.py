"""Cuts histories into windows. Each has a key that seeds its draws, so partitioning changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recall_spark.sampling.draws import mix, unit_interval
from recall_spark.tables.ragged import Membership, Ragged, enumerate_counts

VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Windows:
    users: pa.RecordBatch
    histories: Ragged
    """The users' events up to the end of the segment. Nothing later may shape a window."""
    own: Membership
    owners: np.ndarray
    """Each window's row among the users."""
    ends: np.ndarray
    keys: np.ndarray
    items: np.ndarray
    length: int

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def positions(self) -> np.ndarray:
        """[windows, length]: each target's position in its history. Below 1 there is no target."""
        return self.ends[:, None] + np.arange(-self.length, 0)


@dataclass(frozen=True)
class Cutter:
    """Cuts `length` targets at a time, each window with the `history` items that lead up to them."""

    length: int
    history: int
    seed: int
    replay_share: float = 0

    def cut(self, users: pa.RecordBatch, starts: np.ndarray, ends: np.ndarray) -> Iterator[Windows]:
        """All windows up to `ends` with a target from `starts` on, and the replayed share of the earlier ones.

        Windows are counted back from the latest event, so it is the oldest that comes out short.
        """
        histories = Ragged.from_arrow(users["items"]).between(0, ends)
        owners, steps = enumerate_counts(np.ceil((ends - 1).clip(0) / self.length).astype(np.int64))
        window_ends = ends[owners] - steps * self.length
        keys = mix(mix(mix(np.array([self.seed]), 0), users["user"].to_numpy()[owners]), window_ends)
        kept = np.flatnonzero((window_ends > starts[owners]) | (unit_interval(keys) < self.replay_share))
        own, width = Membership(histories), self.history + self.length
        step = max(1, VALUES_AT_ONCE // max(width, 128))
        for rows in (kept[start : start + step] for start in range(0, len(kept), step)):
            items = histories[owners[rows]].between(0, window_ends[rows]).last(width)
            yield Windows(users, histories, own, owners[rows], window_ends[rows], keys[rows], items, self.length)
