"""MWUF (Zhu et al. 2021): an id embedding for an item with few events, from its features and its first users."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

CROWD = 1_024
HIDDEN = 64
COLD_STEPS = 6
# Each step moves a cold row by up to this share of a trained row's length, and by half that after five events.
COLD_STRIDE, EVENTS_FOR_HALF = 0.2, 5


class Evidence(NamedTuple):
    """What is known of some items, one row each."""

    features: Tensor
    users: Tensor
    """The mean vector of the users who clicked, each as they were just before. Zero where nobody has."""
    events: Tensor

    def at(self, rows: Tensor) -> "Evidence":
        return Evidence(*(part[rows] for part in self))


class Warmer(nn.Module):
    """Its buffers describe the frozen model, so that it can warm items long after training."""

    start: Tensor
    """The mean trained embedding."""
    length: Tensor
    """The mean length of a trained embedding."""
    crowd: Tensor
    """Random users' vectors, divided by the temperature."""
    log_mass: Tensor
    """The log of each such user's softmax denominator over the catalogue."""
    temperature: Tensor
    rarity: Tensor
    """One click in this many is on a typical replayed item."""

    def __init__(self, width: int, dimension: int) -> None:
        super().__init__()
        self.scale, self.shift = _silent_mlp(width + 1, width), _silent_mlp(dimension + 1, width)
        # Users and items share a space, so the users' mean is itself a good shift. This learns how much of it.
        self.trust = _silent_mlp(1, 1)
        shapes = {"start": (width,), "crowd": (CROWD, dimension), "log_mass": (CROWD,)}
        for name in (*shapes, "length", "temperature", "rarity"):
            self.register_buffer(name, torch.zeros(shapes.get(name, ())))

    def cold(self, evidence: Evidence, tower: Callable[[Tensor], Tensor]) -> Tensor:
        """The common start, moved by the loss on the items' own events. That loss changes nothing else."""
        rows, events = self.start.expand(len(evidence.events), -1), evidence.events[:, None]
        stride = COLD_STRIDE * self.length * events / (events + EVENTS_FOR_HALF)
        for _ in range(COLD_STEPS if events.any() else 0):
            with torch.enable_grad():
                rows = rows.detach().requires_grad_()
                loss = self.loss(tower(rows + evidence.features), evidence.users, self.rarity)
                (gradient,) = torch.autograd.grad(loss.sum(), rows)
            rows = rows.detach() - stride * normalize(gradient)
        return rows

    def forward(self, cold: Tensor, evidence: Evidence) -> Tensor:
        """cold x scale(features) + shift(users). Only the networks learn from a loss on this."""
        amount = evidence.events.log1p()[:, None]
        scale = 1 + self.scale(torch.cat([evidence.features / self.length, amount], 1))
        users = evidence.users - self.crowd.mean(0) * self.temperature
        direct = nn.functional.pad(users, (0, cold.shape[1] - users.shape[1])) * self.trust(amount)
        shift = (self.shift(torch.cat([users, amount], 1)) / cold.shape[1] ** 0.5 + direct) * self.length
        return cold.detach() * scale + shift * (amount > 0)

    def loss(self, vectors: Tensor, users: Tensor, rarity: Tensor) -> Tensor:
        """The model's softmax loss for each click on an item, given its clickers' mean vector.

        The second term is the item as a negative of the `rarity` other clicks. Without it, an item would learn
        to stand in everybody's list.
        """
        crowding = softplus(torch.addmm(-self.log_mass, vectors, self.crowd.T)).mean(1)
        return rarity * crowding - (vectors * users).sum(1) / self.temperature


def _silent_mlp(inputs: int, outputs: int) -> nn.Sequential:
    """Gives zero until it is trained."""
    last = nn.Linear(HIDDEN, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), last)
