"""History encoders. Each is causal, so one pass over a window gives a summary at every position."""

import torch
from torch import Tensor, nn

from recall_spark.config.settings import Model


class DecayPooling(nn.Module):
    """Averages of the latest `reach` embeddings, one for each rate of decay per step back."""

    rates: Tensor

    def __init__(self, rates: list[float], reach: int) -> None:
        super().__init__()
        self.reach = reach
        self.summaries = len(rates)
        self.register_buffer("rates", torch.tensor(rates, dtype=torch.float32), persistent=False)
        self._kernels: dict[tuple[int, int], Tensor] = {}

    def forward(self, embedded: Tensor, present: Tensor, outputs: int) -> Tensor:
        """[windows, positions, width] to [windows, outputs, summaries x width], for the last positions."""
        weights = self._kernel(present.shape[1], outputs) * present[:, None]
        weights /= weights.sum(2, keepdim=True).clamp_(min=1e-12)
        return torch.bmm(weights, embedded).view(len(embedded), outputs, -1)

    def _kernel(self, positions: int, outputs: int) -> Tensor:
        if (positions, outputs) not in self._kernels:
            steps = torch.arange(positions, device=self.rates.device)
            age = (steps[positions - outputs :, None] - steps)[:, None]
            weights = self.rates[:, None] ** age.clamp(min=0) * ((age >= 0) & (age < self.reach))
            # Vanishing weights would turn into denormal numbers, which CPUs multiply slowly.
            self._kernels[positions, outputs] = (weights * (weights > 1e-6)).flatten(0, 1)
        return self._kernels[positions, outputs]


def build_encoder(model: Model) -> DecayPooling:
    assert model.history is not None
    return DecayPooling([1.0] if model.encoder == "mean" else model.decay_rates, model.history)
