"""Negatives from a distribution over the whole catalogue: those that Spark drew, or fresh ones each step."""

import math

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from recall_spark.sampling.distributions import segment_probabilities
from recall_spark.sampling.draws import Urn
from recall_spark.sampling.sampler import Sampler, Setup
from recall_spark.sampling.scene import Batch, Candidates
from recall_spark.tables.catalogue import read_table
from recall_spark.tables.layout import negatives_column
from recall_spark.tables.manifests import Segment


class Stored:
    """One column of the training table as a source of negatives, with the share that each item has in it."""

    def __init__(self, table: str, setup: Setup, segment: Segment) -> None:
        self._column, self._peers = negatives_column(table), setup.peers
        self.q = table_shares(table, setup, segment)

    def pool(self, batch: Batch, size: int) -> Tensor:
        """Every rank's windows lend a few of their negatives to all, and others in other steps."""
        stored = batch.columns[self._column]
        lent = min(math.ceil(size / len(stored) / self._peers.size), stored.shape[1])
        return self._peers.gather(
            stored[:, np.random.default_rng(batch.step).permutation(stored.shape[1])[:lent]].flatten()
        )

    def own(self, batch: Batch, count: int) -> Tensor:
        """[targets, count] from each target's own window."""
        stored = batch.columns[self._column]
        return stored[
            batch.windows[:, None], torch.randint(stored.shape[1], (len(batch.windows), count), device=stored.device)
        ]


class Fresh:
    """A distribution drawn from in the loop. Its draws do not avoid the user's own items; masking does."""

    def __init__(self, distribution: str, setup: Setup, segment: Segment) -> None:
        q = segment_probabilities(distribution, setup.catalogue, segment)
        self._urn, self._seed = Urn(q), setup.settings.seed
        self.q = torch.tensor(q, dtype=torch.float32, device=setup.peers.device)

    def pool(self, batch: Batch, size: int) -> Tensor:
        """The same on every rank."""
        return self._draw(np.random.default_rng([self._seed, batch.step]).random(size))

    def own(self, batch: Batch, count: int) -> Tensor:
        return self._draw(torch.rand(len(batch.windows), count, dtype=torch.float64).numpy())

    def _draw(self, chances: np.ndarray) -> Tensor:
        return torch.tensor(self._urn.draw(chances), dtype=torch.long, device=self.q.device)


class Popularity(Sampler):
    distribution: str | None = None
    """The method's own name, unless a subclass says otherwise."""
    always_shares = False

    def begin_epoch(self, segment: Segment, epoch: int) -> None:
        self.source = (Fresh if self.settings.fresh else Stored)(self.distribution or self.name, self.setup, segment)

    def propose(self, batch: Batch) -> Candidates:
        assert self.settings.pool
        count = None if self.always_shares else self.settings.per_target
        items = self.source.own(batch, count) if count else self.source.pool(batch, self.settings.pool)
        return Candidates(items, log_expected(self.source.q[items] * items.shape[-1]))


class UniformPool(Popularity):
    """The base of samplers that choose from a shared pool of uniform candidates."""

    distribution, always_shares = "uniform", True


def table_shares(table: str, setup: Setup, segment: Segment) -> Tensor:
    """The share that each item has in what Spark counted for a segment."""
    drawn = read_table(setup.windows.draws).filter((pc.field("segment") == segment) & (pc.field("table") == table))
    counts = np.bincount(drawn["item"].to_numpy(), drawn["count"].to_numpy(), len(setup.catalogue))
    return torch.tensor(counts / counts.sum(), dtype=torch.float32, device=setup.peers.device)


def log_expected(expected: Tensor) -> Tensor:
    return expected.clamp(min=1e-30).log()
