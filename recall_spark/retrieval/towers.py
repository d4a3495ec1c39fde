"""Trained towers as a function from NumPy arrays to vectors, and their stored form."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from upath import UPath

from recall_spark.models.building import AnyTowers
from recall_spark.storage import write_atomically
from recall_spark.tables.layout import WEIGHTS
from recall_spark.tables.ragged import Ragged, enumerate_counts, to_matrix
from recall_spark.tables.vocabulary import PADDING

ITEMS_AT_ONCE = 65_536
POSITIONS_AT_ONCE = 65_536


@dataclass(frozen=True)
class Queries:
    """People to recommend to."""

    histories: Ragged
    users: np.ndarray
    profiles: np.ndarray

    @classmethod
    def from_users(cls, users: pa.Table | pa.RecordBatch) -> "Queries":
        """From rows of the `users` table."""
        return cls(Ragged.from_arrow(users["items"]), users["user"].to_numpy(), to_matrix(users["profile"]))

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: np.ndarray | slice) -> "Queries":
        return Queries(self.histories[rows], self.users[rows], self.profiles[rows])

    def until(self, ends: np.ndarray) -> "Queries":
        return Queries(self.histories.between(0, ends), self.users, self.profiles)

    def next_events(
        self, starts: np.ndarray, ends: np.ndarray, most: int, allow_repeats: bool
    ) -> tuple["Queries", Ragged]:
        """Up to `most` evenly spread events of each span as targets, each with the history before it.

        A repeat that no list may hold tells models apart no better than a coin, and is left out.
        """
        starts = np.maximum(starts, 1)
        spans = np.maximum(ends - starts, 0).astype(np.int64)
        counts = np.minimum(spans, most)
        rows, steps = enumerate_counts(counts)
        positions = starts[rows] + steps * spans[rows] // counts[rows]
        queries, targets = self[rows].until(positions), self.histories[rows].between(positions, positions + 1)
        if allow_repeats:
            return queries, targets
        owners, earlier = queries.histories.flatten()
        is_new = np.ones(len(rows), bool)
        is_new[owners[earlier == targets.last(1)[owners, 0]]] = False
        return queries[is_new], targets[is_new]


@torch.no_grad()
def item_vectors(model: AnyTowers) -> np.ndarray:
    items = torch.arange(len(model.items.codes), device=model.items.codes.device)
    parts = [model.item_vectors(model.embed_items(part)) for part in items.split(ITEMS_AT_ONCE)]
    return torch.cat(parts).cpu().numpy()


@torch.no_grad()
def user_vectors(model: AnyTowers, queries: Queries) -> np.ndarray:
    parts, step = [], max(1, POSITIONS_AT_ONCE // model.reach)
    for start in range(0, len(queries), step):
        part = queries[start : start + step]
        width = min(model.reach, part.histories.lengths.max(initial=1))
        history, users, profiles = (
            torch.tensor(array, device=model.items.codes.device)
            for array in (part.histories.last(width), part.users, part.profiles)
        )
        items, places = torch.nn.functional.pad(history, (1, 0), value=PADDING).unique(return_inverse=True)
        latest = torch.ones_like(history[:, :1], dtype=torch.bool)
        parts.append(model.user_vectors(model.embed_items(items), places[:, 1:], users, profiles, latest))
    return torch.cat(parts).cpu().numpy()


def write_weights(model: AnyTowers, folder: UPath) -> None:
    write_atomically(folder / WEIGHTS, safetensors.torch.save(model.state_dict()))


def read_weights(folder: UPath) -> dict[str, torch.Tensor]:
    return safetensors.torch.load((folder / WEIGHTS).read_bytes())
