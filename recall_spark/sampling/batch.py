"""Other rows' targets as negatives, from all ranks, corrected by how often each item is a target."""

import torch

from recall_spark.sampling.popularity import Fresh, Stored, log_expected
from recall_spark.sampling.sampler import Sampler
from recall_spark.sampling.scene import Batch, Candidates
from recall_spark.tables.manifests import Segment


class InBatch(Sampler):
    """Ranks exchange item numbers, not vectors: each holds the whole item tower, so gradients stay exact."""

    def begin_epoch(self, segment: Segment, epoch: int) -> None:
        self.targets = Stored("targets", self.setup, segment)

    def propose(self, batch: Batch) -> Candidates:
        assert self.settings.pool
        items = self.targets.pool(batch, self.settings.pool)
        return Candidates(items, log_expected(self.targets.q[items] * len(items)))


class Mixed(InBatch):
    """Half targets and half uniform items. Each is corrected by the mixture, whichever half supplied it."""

    def begin_epoch(self, segment: Segment, epoch: int) -> None:
        super().begin_epoch(segment, epoch)
        self.uniform = Fresh("uniform", self.setup, segment)

    def propose(self, batch: Batch) -> Candidates:
        assert self.settings.pool
        half = (self.settings.pool + 1) // 2
        targets, uniform = self.targets.pool(batch, half), self.uniform.pool(batch, half)
        items = torch.cat([targets, uniform])
        return Candidates(items, log_expected(self.targets.q[items] * len(targets) + self.uniform.q[items] * half))
