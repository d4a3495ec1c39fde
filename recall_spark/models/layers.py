"""The parts that both towers are built from."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recall_spark.tables.features import FeatureSpace
from recall_spark.tables.vocabulary import FIRST_ID, PADDING

INITIAL_SCALE = 0.02
# oneDNN compiles a product for each shape, which takes as long as running it, so steps should share few shapes.
ROWS_ROUNDED = 32


def embedding_table(rows: int, width: int) -> nn.Embedding:
    """A table with sparse gradients, so that a step costs what it touches and not what the table holds."""
    weights = torch.randn(rows, width) * INITIAL_SCALE
    weights[:FIRST_ID] = 0
    return nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)


class FeatureEmbedding(nn.Module):
    """One vector for each field: the mean of its values' embeddings."""

    field_starts: Tensor

    def __init__(self, space: FeatureSpace, width: int) -> None:
        super().__init__()
        self.table = embedding_table(len(space.vocabulary), width)
        starts = [0, *itertools.accumulate(space.slots)][:-1]
        self.register_buffer("field_starts", torch.tensor(starts), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        """[rows, slots] to [rows, fields, width]."""
        rows, slots = codes.shape
        filled = codes.flatten() != PADDING
        tokens, positions = codes.flatten()[filled].unique(return_inverse=True)
        first_slots = (torch.arange(rows, device=codes.device)[:, None] * slots + self.field_starts).flatten()
        offsets = (filled.cumsum(0) - filled.long())[first_slots]
        pooled = functional.embedding_bag(positions, self.table(tokens), offsets, mode="mean")
        return pooled.view(rows, len(self.field_starts), self.table.embedding_dim)


class ItemEmbedding(nn.Module):
    """What both towers know of an item: its id's embedding plus one for each feature."""

    codes: Tensor

    def __init__(self, space: FeatureSpace, codes: np.ndarray, width: int) -> None:
        super().__init__()
        self.ids = embedding_table(len(codes), width)
        self.features = FeatureEmbedding(space, width) if space.fields else None
        self.register_buffer("codes", torch.tensor(codes), persistent=False)
        # Brings fresh embeddings to unit length, which is what a tower's first layer expects.
        self.gain = 1 / (INITIAL_SCALE * width**0.5)

    def forward(self, items: Tensor) -> Tensor:
        embedded = self.ids(items) * self.gain
        return embedded if self.features is None else embedded + self.described(items)

    def described(self, items: Tensor) -> Tensor:
        """The features' part alone."""
        if self.features is None:
            return self.ids.weight.new_zeros(len(items), self.ids.embedding_dim)
        return self.features(self.codes[items]).sum(1) * self.gain


class Tower(nn.Module):
    """An MLP beside a linear skip, ending in L2 normalisation.

    It starts as the mean of its first `summaries` embeddings. From a random start all users share one
    direction, and training spends its first epochs undoing that.
    """

    def __init__(
        self, inputs: int, layers: list[int], outputs: int, activation: str, embedding: int, summaries: int = 1
    ) -> None:
        super().__init__()
        self.skip = nn.Linear(inputs, outputs, bias=False)
        self.mlp = nn.Sequential()
        for before, after in itertools.pairwise([inputs, *layers]):
            self.mlp.append(nn.Linear(before, after))
            self.mlp.append(nn.PReLU() if activation == "prelu" else nn.ReLU(inplace=True))
        self.head = nn.Linear([inputs, *layers][-1], outputs)
        with torch.no_grad():
            for parameter in (self.skip.weight, self.head.weight, self.head.bias):
                parameter.zero_()
            self.skip.weight[:, : embedding * summaries] = (
                torch.eye(outputs, embedding).repeat(1, summaries) / summaries
            )

    def forward(self, inputs: Tensor) -> Tensor:
        padded = functional.pad(inputs, (0, 0, 0, -len(inputs) % ROWS_ROUNDED)) if self.training else inputs
        outputs = torch.addmm(self.head(self.mlp(padded)), padded, self.skip.weight.T)
        return unit(outputs[: len(inputs)] if self.training else outputs)


def unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-12).rsqrt()
