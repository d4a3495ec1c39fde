"""One step's loss, in the order of the mathematics: candidates, towers, selection, loss."""

import torch
from torch import Tensor, nn

from recall_spark.models.light_gcn import LightGcn
from recall_spark.models.losses import RankingLoss
from recall_spark.sampling.sampler import Setup, build_sampler
from recall_spark.sampling.scene import Batch, Encoding, Scene
from recall_spark.tables.manifests import Segment


class Objective(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.model, self.loss = setup.model, RankingLoss(setup.settings.loss)
        self.allow_repeats = setup.settings.recommend.allow_repeats
        self.blend = [(build_sampler(name, setup), weight) for name, weight in setup.settings.negatives.weights.items()]
        self.samplers = nn.ModuleList(sampler for sampler, _ in self.blend)

    def begin_epoch(self, segment: Segment, epoch: int) -> None:
        self.train()
        for sampler, _ in self.blend:
            sampler.begin_epoch(segment, epoch)

    def forward(self, batch: Batch) -> Tensor:
        """The sum of the targets' losses. Blended methods share the encoding, and each has its own term."""
        if isinstance(self.model, LightGcn):
            self.model.propagate()
        proposals = [sampler.propose(batch) for sampler, _ in self.blend]
        encoding = Encoding.of(self.model, batch, *(candidates.items for candidates in proposals))
        terms = [
            weight * sampler.losses(Scene(encoding, candidates, self.loss, self.allow_repeats)).sum()
            for (sampler, weight), candidates in zip(self.blend, proposals, strict=True)
        ]
        return torch.stack(terms).sum()
