"""Encoders that average a history's embeddings."""

import torch
from torch import Tensor, nn

# An item weighs at most e to the power of this more, or less, in one interest than the average item.
SALIENCE = 3.0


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
        return torch.bmm(weights, embedded).view(embedded.shape[0], outputs, -1)

    def _kernel(self, positions: int, outputs: int) -> Tensor:
        if (positions, outputs) not in self._kernels:
            steps = torch.arange(positions, device=self.rates.device)
            age = (steps[positions - outputs :, None] - steps)[:, None]
            weights = self.rates[:, None] ** age.clamp(min=0) * ((age >= 0) & (age < self.reach))
            # Vanishing weights would turn into denormal numbers, which CPUs multiply slowly.
            self._kernels[positions, outputs] = (weights * (weights > 1e-6)).flatten(0, 1)
        return self._kernels[positions, outputs]


class InterestPooling(DecayPooling):
    """Several interests, as in ComiRec-SA (Cen et al. 2020): each head weighs the items in its own way."""

    def __init__(self, rates: list[float], reach: int, width: int, interests: int) -> None:
        super().__init__(rates, reach)
        self.heads = nn.Linear(width, interests, bias=False)
        nn.init.normal_(self.heads.weight)

    def forward(self, embedded: Tensor, present: Tensor, outputs: int) -> Tensor:
        kernel = self._kernel(present.shape[1], outputs)
        weights = (SALIENCE * self.heads(embedded).tanh()).exp() * present[..., None]
        sums = kernel @ (weights[..., None] * embedded[:, :, None]).flatten(2)
        means = sums.unflatten(2, (self.heads.out_features, -1)) / (kernel @ weights).clamp(min=1e-12)[..., None]
        return means.unflatten(1, (outputs, self.summaries)).transpose(2, 3).flatten(3)
