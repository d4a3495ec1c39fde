"""Fits the warmer on a frozen model, by replaying established items as new, and applies it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor
from upath import UPath

from recall_spark.models.layers import unit
from recall_spark.models.two_tower import TwoTower
from recall_spark.models.warmer import CROWD, Evidence, Warmer
from recall_spark.retrieval.towers import Queries, item_vectors, user_vectors
from recall_spark.storage import parquet_files
from recall_spark.tables.catalogue import read_table
from recall_spark.tables.manifests import SEGMENTS, Segment

FEWEST_REPLAYED = 20
STEPS, ITEMS_PER_STEP, RATE = 200, 256, 0.04
ITEMS_AT_ONCE = 4_096


@dataclass(frozen=True)
class Arrivals:
    """Spark's item-to-users table through one model's eyes, summed up to the end of each phase."""

    items: np.ndarray
    """Sorted."""
    first_times: np.ndarray
    sums: Tensor
    """[items, phases + 1, dimension], from before the first phase on."""
    events: Tensor

    @classmethod
    def read(cls, folder: UPath, model: TwoTower, segment: Segment, phases: int, replayed: bool) -> Self:
        """No click after the segment counts."""
        is_wanted = (pc.field("segment") <= SEGMENTS.index(segment)) & (pc.field("replayed") == replayed)
        files = parquet_files(folder)
        listed = [read_table(file, ["item", "segment", "replayed"]).filter(is_wanted)["item"] for file in files]
        items = np.unique(np.concatenate([part.to_numpy() for part in listed]))
        sums, events = torch.zeros(len(items), phases + 1, model.dimension), torch.zeros(len(items), phases + 1)
        first_times = np.zeros(len(items))
        for clicks in (
            read_table(file).filter(is_wanted) for file, part in zip(files, listed, strict=True) if len(part)
        ):
            rows = np.searchsorted(items, clicks["item"].to_numpy())
            first_times[rows] = clicks["first_time"].to_numpy()
            cells = torch.tensor(rows * (phases + 1) + clicks["phase"].to_numpy() + 1)
            sums.flatten(0, 1).index_add_(0, cells, _one_vector_each(model, Queries.from_users(clicks)))
            events.flatten().index_add_(0, cells, torch.ones(len(cells)))
        return cls(items, first_times, sums.cumsum(1), events.cumsum(1))

    def are_new(self, counts: np.ndarray, first_time: float, now: float, cold_events: int) -> np.ndarray:
        """Whether each item would be established had it been there from the start. Others have had their chance."""
        return counts[self.items] * (now - first_time) >= 2 * cold_events * (now - self.first_times)

    def evidence(self, model: TwoTower, items: np.ndarray, phases: int = -1) -> Evidence:
        """What the first so many phases tell of any items."""
        is_listed = np.isin(items, self.items)
        rows = np.searchsorted(self.items, items[is_listed])
        sums, events = self.sums.new_zeros(len(items), model.dimension), self.events.new_zeros(len(items))
        places = torch.from_numpy(is_listed)
        sums[places], events[places] = self.sums[:, phases][rows], self.events[:, phases][rows]
        device = model.items.codes.device
        with torch.no_grad():
            features = model.items.described(torch.tensor(items, device=device))
        return Evidence(features, (sums / events.clamp(min=1)[:, None]).to(device), events.to(device))


def fit_warmer(
    model: TwoTower, replayed: Arrivals, counts: np.ndarray, crowd: Queries, temperature: float
) -> Warmer | None:
    """`counts` are the clicks that the model has trained on. None where too few items are established."""
    is_complete = (replayed.events[:, -1] > replayed.events[:, -2]).numpy()
    if is_complete.sum() < FEWEST_REPLAYED or not len(crowd):
        return None
    items, device = replayed.items[is_complete], model.items.codes.device
    rarities = torch.tensor(counts.sum() / counts[items], dtype=torch.float32, device=device)
    warmer = _describe(model, counts, crowd, temperature, rarities.mean())
    phases = replayed.events.shape[1] - 1
    evidence = Evidence(*map(torch.cat, zip(*(replayed.evidence(model, items, p) for p in range(phases)), strict=True)))
    later = (replayed.sums[:, -1] - replayed.sums[:, -2]) / (replayed.events[:, -1:] - replayed.events[:, -2:-1])
    later, cold = later[is_complete].to(device), warmer.cold(evidence, model.item_vectors)

    adam = torch.optim.AdamW(warmer.parameters(), weight_decay=0.5, fused=True)
    for step in range(STEPS):
        rows = torch.randint(len(cold), (ITEMS_PER_STEP,), device=device)
        known, owners = evidence.at(rows), rows % len(items)
        vectors = model.item_vectors(warmer(cold[rows], known) + known.features)
        warmer.loss(vectors, later[owners], rarities[owners]).mean().backward(inputs=list(warmer.parameters()))
        adam.param_groups[0]["lr"] = RATE * (1 - step / STEPS)
        adam.step()
        adam.zero_grad()
    return warmer


@torch.no_grad()
def warm_rows(model: TwoTower, warmer: Warmer, arrivals: Arrivals, items: np.ndarray) -> Tensor:
    """New rows of the id table for these items."""
    rows = []
    for part in np.array_split(items, len(items) // ITEMS_AT_ONCE + 1):
        evidence = arrivals.evidence(model, part)
        rows.append(warmer(warmer.cold(evidence, model.item_vectors), evidence))
    return torch.cat(rows) / model.items.gain


@contextmanager
def with_rows(model: TwoTower, items: np.ndarray, rows: Tensor) -> Iterator[None]:
    """The model with other id embeddings for some items, for a while."""
    table = model.items.ids.weight.data
    before, table[items] = table[items], rows
    try:
        yield
    finally:
        table[items] = before


def mean_row(model: TwoTower, counts: np.ndarray) -> Tensor:
    """The mean id embedding of the items that have been trained on."""
    table = model.items.ids.weight.detach()
    return table.new_tensor((counts > 0) / (counts > 0).sum()) @ table[: len(counts)]


@torch.no_grad()
def _describe(model: TwoTower, counts: np.ndarray, crowd: Queries, temperature: float, rarity: Tensor) -> Warmer:
    table = model.items.ids.weight
    users = _one_vector_each(model, crowd[torch.randint(len(crowd), (CROWD,)).numpy()]) / temperature
    items = torch.from_numpy(item_vectors(model)[counts > 0])
    masses = torch.stack([(users @ part.T).logsumexp(1) for part in items.split(ITEMS_AT_ONCE)])
    warmer = Warmer(table.shape[1], model.dimension).to(table.device)
    buffers = {
        "start": mean_row(model, counts) * model.items.gain,
        "length": table.norm(dim=1)[counts > 0].mean() * model.items.gain,
        "crowd": users,
        "log_mass": masses.logsumexp(0),
        "temperature": torch.tensor(temperature),
        "rarity": rarity,
    }
    warmer.load_state_dict(buffers, strict=False)
    return warmer


def _one_vector_each(model: TwoTower, queries: Queries) -> Tensor:
    vectors = torch.from_numpy(user_vectors(model.eval(), queries))
    return unit(vectors.sum(1)) if vectors.dim() == 3 else vectors
