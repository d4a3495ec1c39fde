"""The losses. Each takes a target's cosine, its negatives' cosines and a mask, and gives a loss a target."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import relu, softplus

from recall_spark.config.settings import Loss
from recall_spark.sampling.scene import Contrast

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
    """ln(e^p + sum e^(n - ln nq)) - p. Written out, it needs one matrix of logits where autograd makes six."""

    @staticmethod
    def forward(
        context: Any, positive: Tensor, negatives: Tensor, masked: Tensor, log_expected: Tensor | None, scale: float
    ) -> Tensor:
        positive = positive * scale
        logits = negatives * scale if log_expected is None else torch.add(-log_expected, negatives, alpha=scale)
        largest = torch.maximum(logits.masked_fill_(masked, MASKED).amax(1), positive)
        weights = logits.sub_(largest[:, None]).exp_()
        negative_mass = weights.sum(1)
        mass = negative_mass + (positive - largest).exp()
        context.save_for_backward(weights, negative_mass, scale / mass)
        return mass.log() + largest - positive

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        weights, negative_mass, factor = context.saved_tensors
        factor = factor * gradient
        return -negative_mass * factor, weights * factor[:, None], None, None, None


def _softplus(logits: Tensor) -> Tensor:
    # Further down, gradients become denormal numbers, and a step takes six times as long.
    return softplus(logits.clamp(min=-20))


def _unmasked_mean(losses: Tensor, masked: Tensor) -> Tensor:
    return losses.masked_fill(masked, 0).sum(1) / (~masked).sum(1).clamp(min=1)
