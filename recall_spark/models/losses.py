"""The losses. Each takes a target's cosine, its negatives' cosines and a mask, and gives a loss a target."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import relu, softplus

from recall_spark.config.settings import Loss
from recall_spark.sampling.scene import Contrast

# Low enough to vanish under exp, and finite, so that a fully masked row gives zero and not NaN.
MASKED = -1e9
LOG2_E = math.log2(math.e)


class RankingLoss(nn.Module):
    def __init__(self, settings: Loss) -> None:
        super().__init__()
        assert settings.temperature is not None
        self.settings, self.temperature = settings, settings.temperature
        # Cosines are centred on zero, whereas BCE must also learn that most pairs are negative.
        self.bias = nn.Parameter(torch.zeros(1), requires_grad=settings.name == "bce")

    def forward(self, contrast: Contrast) -> Tensor:
        return getattr(self, str(self.settings.name))(contrast)

    def softmax(self, contrast: Contrast) -> Tensor:
        log_expected = contrast.log_expected if self.settings.log_q else None
        return _SampledSoftmax.apply(
            contrast.positive, contrast.negatives, contrast.masked, log_expected, 1 / self.temperature
        )

    def bce(self, contrast: Contrast) -> Tensor:
        positive = contrast.positive / self.temperature + self.bias
        negatives = contrast.negatives / self.temperature + self.bias
        return _softplus(-positive) + _softplus(negatives).masked_fill(contrast.masked, 0).sum(1)

    def bpr(self, contrast: Contrast) -> Tensor:
        gaps = contrast.negatives - contrast.positive[:, None]
        return _unmasked_mean(_softplus(gaps / self.temperature), contrast.masked)

    def hinge(self, contrast: Contrast) -> Tensor:
        gaps = contrast.negatives - contrast.positive[:, None]
        return _unmasked_mean(relu(self.settings.margin + gaps), contrast.masked)


class _SampledSoftmax(torch.autograd.Function):
    """ln(e^p + sum e^(n - ln nq)) - p. Written out, it needs one matrix of logits where autograd makes six.

    The logits are in base 2 and the mask is added: on a CPU, `exp` and `masked_fill` take several times as long.
    """

    @staticmethod
    def forward(
        context: Any, positive: Tensor, negatives: Tensor, masked: Tensor, log_expected: Tensor | None, scale: float
    ) -> Tensor:
        positive = positive * (scale * LOG2_E)
        logits = torch.empty_like(negatives).copy_(masked.view(torch.uint8)).mul_(MASKED)
        logits.add_(negatives, alpha=scale * LOG2_E)
        if log_expected is not None:
            logits.sub_(log_expected, alpha=LOG2_E)
        largest = torch.maximum(logits.amax(1), positive)
        weights = logits.sub_(largest[:, None]).exp2_()
        negative_mass = weights.sum(1)
        mass = negative_mass + (positive - largest).exp2()
        context.save_for_backward(weights, negative_mass, scale / mass)
        return (mass.log2() + largest - positive) / LOG2_E

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        weights, negative_mass, factor = context.saved_tensors
        factor = factor * gradient
        return -negative_mass * factor, weights.mul_(factor[:, None]), None, None, None


def _softplus(logits: Tensor) -> Tensor:
    # Further down, gradients become denormal numbers, and a step takes six times as long.
    return softplus(logits.clamp(min=-20))


def _unmasked_mean(losses: Tensor, masked: Tensor) -> Tensor:
    return losses.masked_fill(masked, 0).sum(1) / (~masked).sum(1).clamp(min=1)
