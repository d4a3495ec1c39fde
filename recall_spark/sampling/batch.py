"""Other rows' targets as negatives, from all ranks, corrected by how often each item is a target."""

import numpy as np
import torch
from torch import Tensor

from recall_spark.sampling.popularity import Fresh, log_expected, table_shares
from recall_spark.sampling.sampler import Sampler
from recall_spark.sampling.scene import Batch, Candidates
from recall_spark.tables.manifests import Segment
from recall_spark.tables.vocabulary import PADDING


class InBatch(Sampler):
    """Ranks exchange item numbers, not vectors: each holds the whole item tower, so gradients stay exact."""

    def begin_epoch(self, segment: Segment, epoch: int) -> None:
        self.frequencies = table_shares("targets", self.setup, segment)

    def propose(self, batch: Batch) -> Candidates:
        assert self.settings.pool
        items = self._targets(batch, self.settings.pool)
        return Candidates(items, log_expected(self.frequencies[items] * len(items)))

    def _targets(self, batch: Batch, most: int) -> Tensor:
        """All ranks' targets, or a sample of them where they would overfill the pool."""
        slots = self.setup.peers.gather(batch.items[:, -batch.length :] * batch.is_target)
        targets = slots[slots != PADDING]
        return targets[np.random.default_rng(batch.step).permutation(len(targets))[:most]]


class Mixed(InBatch):
    """Half targets and half uniform items. Each is corrected by the mixture, whichever half supplied it."""

    def begin_epoch(self, segment: Segment, epoch: int) -> None:
        super().begin_epoch(segment, epoch)
        self.uniform = Fresh("uniform", self.setup, segment)

    def propose(self, batch: Batch) -> Candidates:
        assert self.settings.pool
        half = (self.settings.pool + 1) // 2
        targets, uniform = self._targets(batch, half), self.uniform.pool(batch, half)
        items = torch.cat([targets, uniform])
        return Candidates(items, log_expected(self.frequencies[items] * len(targets) + self.uniform.q[items] * half))
