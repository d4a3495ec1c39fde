"""Negatives that Spark attached to each single target: exposed, of the same group, or mined."""

import torch

from recall_spark.sampling.sampler import Sampler
from recall_spark.sampling.scene import Batch, Candidates
from recall_spark.tables.layout import negatives_column


class Attached(Sampler):
    """They have no distribution over the catalogue, so they come without logQ, in a loss term of their own."""

    def propose(self, batch: Batch) -> Candidates:
        stored = batch.columns[negatives_column(self.name)].view(*batch.is_target.shape, -1)[batch.is_target]
        return Candidates(stored.gather(1, torch.randint(stored.shape[1], (len(stored), 1), device=stored.device)))
