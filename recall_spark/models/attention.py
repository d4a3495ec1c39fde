"""Causal self-attention, gated as in HSTU (Zhai et al. 2024), beside decay pooling."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from recall_spark.models.pooling import DecayPooling

# Distances share a bias once they are within a factor of this of each other.
DISTANCE_GROWTH = 1.3
DISTANCES = 20
MASKED = -1e9


class Attention(nn.Module):
    """The pooled summaries are useful from the first step, and leave attention only what they miss."""

    def __init__(self, pooling: DecayPooling, width: int, blocks: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.pooling, self.summaries = pooling, pooling.summaries + 1
        self.blocks = nn.ModuleList(GatedBlock(width, heads, dropout) for _ in range(blocks))

    def forward(self, embedded: Tensor, present: Tensor, outputs: int) -> Tensor:
        steps = torch.arange(present.shape[1], device=present.device)
        age = steps[:, None] - steps
        distances = (age.clamp(min=0).log1p() / math.log(DISTANCE_GROWTH)).long().clamp(max=DISTANCES - 1)
        future, absent = (age < 0) * MASKED, ~present[:, None, None] * MASKED
        states = embedded
        for block in self.blocks:
            wanted = slice(-outputs if block is self.blocks[-1] else 0, None)
            states = block(states, distances[wanted], future[wanted], absent)
        return torch.cat([self.pooling(embedded, present, outputs), states], 2)


class GatedBlock(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.asking, self.offering = nn.Linear(width, 2 * width), nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.output.weight)
        # Each head starts with a liking for recent items, the first head's the strongest.
        self.distance_bias = nn.Parameter(-torch.arange(DISTANCES) * 0.4 / torch.arange(1, heads + 1)[:, None])

    def forward(self, states: Tensor, distances: Tensor, future: Tensor, absent: Tensor) -> Tensor:
        """[windows, positions, width] to the new states of as many last positions as `distances` has rows."""
        width, outputs = self.output.in_features, distances.shape[0]
        normal = layer_norm(states, (width,))
        gates, queries = self.asking(normal[:, -outputs:]).chunk(2, 2)
        keys, values = self.offering(normal).chunk(2, 2)
        # This way round, the keys' gradient needs no transposing, and there are far more keys than queries.
        logits = (self._by_head(keys) @ self._by_head(queries * (width / self.heads) ** -0.5).mT).mT
        bias = self.distance_bias.index_select(1, distances.flatten()).view(self.heads, outputs, -1)
        weights = (bias + future + absent).add_(logits).softmax(3)
        gathered = (weights @ self._by_head(values)).transpose(1, 2).flatten(2)
        gated = layer_norm(gathered, (width,)) * silu(gates)
        if self.training and self.dropout:
            gated = gated * nn.functional.dropout(torch.ones_like(gated[0]), self.dropout)
        # Embeddings have about unit length, and normalised states the root of their width.
        return torch.add(states[:, -outputs:], self.output(gated), alpha=width**-0.5)

    def _by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(2, (self.heads, -1)).transpose(1, 2)
