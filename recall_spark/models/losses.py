"""The losses. Each takes a target's cosine, its negatives' cosines and a mask, and gives a loss a target."""

import torch
from torch import Tensor, nn
from torch.nn.functional import relu, softplus

from recall_spark.config.settings import Loss
from recall_spark.sampling.sampler import Contrast

# Low enough to vanish under exp, and finite, so that a fully masked row gives zero and not NaN.
MASKED = -1e9


class RankingLoss(nn.Module):
    def __init__(self, settings: Loss) -> None:
        super().__init__()
        assert settings.temperature is not None
        self.settings, self.temperature = settings, settings.temperature
        # Cosines are centred on zero, whereas BCE must also learn that most pairs are negative.
        self.bias = nn.Parameter(torch.zeros(1), requires_grad=settings.name == "bce")

    def forward(self, contrast: Contrast) -> Tensor:
        return getattr(self, self.settings.name)(contrast)

    def softmax(self, contrast: Contrast) -> Tensor:
        negatives = contrast.negatives / self.temperature
        if self.settings.log_q and contrast.log_expected is not None:
            negatives -= contrast.log_expected
        positive = contrast.positive[:, None] / self.temperature
        return -torch.cat([positive, negatives.masked_fill_(contrast.masked, MASKED)], 1).log_softmax(1)[:, 0]

    def bce(self, contrast: Contrast) -> Tensor:
        positive = contrast.positive / self.temperature + self.bias
        negatives = contrast.negatives / self.temperature + self.bias
        return softplus(-positive) + softplus(negatives).masked_fill(contrast.masked, 0).sum(1)

    def bpr(self, contrast: Contrast) -> Tensor:
        gaps = contrast.negatives - contrast.positive[:, None]
        return _unmasked_mean(softplus(gaps / self.temperature), contrast.masked)

    def hinge(self, contrast: Contrast) -> Tensor:
        gaps = contrast.negatives - contrast.positive[:, None]
        return _unmasked_mean(relu(self.settings.margin + gaps), contrast.masked)


def _unmasked_mean(losses: Tensor, masked: Tensor) -> Tensor:
    return losses.masked_fill(masked, 0).sum(1) / (~masked).sum(1).clamp(min=1)
