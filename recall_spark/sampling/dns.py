"""Dynamic negative sampling (Zhang et al. 2013): the best of a few uniform candidates."""

import torch
from torch import Tensor

from recall_spark.sampling.popularity import UniformPool
from recall_spark.sampling.scene import Contrast, Scene


class Dns(UniformPool):
    def select(self, scene: Scene) -> Contrast:
        dns, picks = self.settings.dns, self.settings.selected
        if dns.band:
            return scene.choose(within_band(scene.scores(), scene.masked, dns.band, picks))
        return scene.choose(best_of(scene.scores(), scene.masked, dns.candidates, picks))


def best_of(scores: Tensor, masked: Tensor, candidates: int, picks: int) -> Tensor:
    """[rows, picks]: each the highest of its own `candidates` draws among the unmasked columns."""
    eligible = (~masked).cumsum(1, dtype=torch.int32)
    wanted = (torch.rand(len(scores), picks * candidates, device=scores.device) * eligible[:, -1:]).int()
    drawn = torch.searchsorted(eligible, wanted, right=True).clamp_(max=scores.shape[1] - 1)
    winners = scores.gather(1, drawn).view(-1, picks, candidates).argmax(2, keepdim=True)
    return drawn.view(-1, picks, candidates).gather(2, winners)[..., 0]


def within_band(scores: Tensor, masked: Tensor, band: tuple[float, float], picks: int) -> Tensor:
    """[rows, picks]: uniform over a span of the unmasked columns' ranks, such as the top 10% to 20%."""
    shares = band[0] + (band[1] - band[0]) * torch.rand(len(scores), picks, device=scores.device)
    ranks = (shares * (~masked).sum(1, keepdim=True)).long().clamp_(max=scores.shape[1] - 1)
    return scores.topk(int(ranks.max()) + 1).indices.gather(1, ranks)
