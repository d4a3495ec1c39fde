"""Negatives from a popularity distribution: those that Spark drew, or fresh ones each step."""

import math

import numpy as np
import torch

from recall_spark.sampling.distributions import segment_probabilities
from recall_spark.sampling.draws import Urn
from recall_spark.sampling.sampler import Batch, Candidates, Sampler
from recall_spark.tables.manifests import Segment


class Stored(Sampler):
    def begin_epoch(self, segment: Segment) -> None:
        draws = self.setup.draws(segment)
        self.log_q = (draws.clamp(min=1) / draws.sum()).log()

    def propose(self, batch: Batch) -> Candidates:
        stored, peers = batch.columns["negatives"], self.setup.peers
        assert self.settings.pool
        if self.settings.per_target:
            columns = torch.randint(stored.shape[1], (len(batch.targets), self.settings.per_target))
            items = stored[batch.windows[:, None], columns]
        else:
            # Each window lends a few of its negatives, and others in other steps.
            lent = min(math.ceil(self.settings.pool / len(stored) / peers.size), stored.shape[1])
            columns = np.random.default_rng(batch.step).permutation(stored.shape[1])[:lent]
            items = peers.gather(stored[:, columns].flatten())
        return Candidates(items, self.log_q[items] + math.log(items.shape[-1]))


class Fresh(Sampler):
    def begin_epoch(self, segment: Segment) -> None:
        q = segment_probabilities(self.settings.method, self.setup.catalogue, segment)
        self.urn = Urn(q)
        self.log_q = torch.tensor(q, dtype=torch.float32, device=self.setup.peers.device).log()

    def propose(self, batch: Batch) -> Candidates:
        assert self.settings.pool
        # Every rank draws the same pool, as it would hold the same stored one.
        random = np.random.default_rng([self.setup.settings.seed, batch.step])
        per_target = self.settings.per_target
        chances = (
            torch.rand(len(batch.targets), per_target).numpy() if per_target else random.random(self.settings.pool)
        )
        items = torch.tensor(self.urn.draw(chances), device=self.log_q.device)
        return Candidates(items, self.log_q[items] + math.log(items.shape[-1]))
