"""LightGCN (He et al. 2020): users and items are their embeddings, smoothed over the graph of clicks."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from recall_spark.models.layers import ItemEmbedding, embedding_table, unit
from recall_spark.sampling.scene import take
from recall_spark.tables.manifests import Architecture

# Serving rebuilds a user's hops from this many of the latest items.
REACH = 2_048


class LightGcn(nn.Module):
    """In training, `propagate` runs before each step. Otherwise the items' settled vectors serve, without the graph."""

    settled: Tensor
    reach, dropout = REACH, 0.0

    def __init__(self, architecture: Architecture, item_codes: np.ndarray) -> None:
        super().__init__()
        self.hops, width = architecture.model.hops, architecture.model.dimension
        assert width
        self.width = width
        self.items = ItemEmbedding(architecture.item_features, item_codes, width)
        self.user_ids = embedding_table(architecture.user_rows, width)
        self.register_buffer("settled", torch.zeros(architecture.item_rows, 2 * width))
        self._graph: Tensor | None = None

    def connect(self, users: np.ndarray, items: np.ndarray) -> None:
        """Take distinct clicks as the graph. Its nodes are the items, then the users."""
        item_rows, device = len(self.settled), self.settled.device
        nodes = item_rows + self.user_ids.num_embeddings
        edges = torch.tensor(np.stack([items, users + item_rows]), dtype=torch.long, device=device)
        edges = torch.cat([edges, edges.flip(0)], 1)
        degrees = edges[0].bincount(minlength=nodes)
        norms = degrees.clamp(min=1).rsqrt() * (degrees > 0)
        self._item_norms = norms[:item_rows]
        with warnings.catch_warnings(action="ignore"):  # PyTorch calls its sparse formats beta.
            self._graph = torch.sparse_coo_tensor(edges, norms[edges].prod(0), (nodes, nodes)).to_sparse_csr()

    def propagate(self) -> None:
        item_rows, device = len(self.settled), self.settled.device
        users = self.user_ids(torch.arange(self.user_ids.num_embeddings, device=device)) * self.items.gain
        hops = [torch.cat([self.items(torch.arange(item_rows, device=device)), users])]
        for _ in range(self.hops):
            hops.append(_Spread.apply(self._graph, hops[-1]))
        self._item_hops = torch.cat([hop[:item_rows] for hop in hops], 1)
        self._users = torch.stack([hop[item_rows:] for hop in hops]).sum(0)

    def eval(self) -> Self:
        if self._graph is not None:
            with torch.no_grad():
                self.propagate()
                hops = self._item_hops.view(len(self.settled), -1, self.width)
                self.settled.copy_(torch.cat([hops.sum(1), hops[:, :-1].sum(1) * self._item_norms[:, None]], 1))
        return super().eval()

    def embed_items(self, items: Tensor) -> Tensor:
        """In training, each item's hops side by side; otherwise their sum, and what it passes on to a user."""
        return take(self._item_hops if self.training else self.settled, items)

    def item_vectors(self, embedded: Tensor) -> Tensor:
        parts = embedded.view(len(embedded), -1, self.width)
        return unit(parts.sum(1) if self.training else parts[:, 0])

    def user_vectors(
        self, embedded: Tensor, history: Tensor, users: Tensor, profiles: Tensor, wanted: Tensor
    ) -> Tensor:
        windows = wanted.nonzero()[:, 0]
        if self.training:
            return take(unit(take(self._users, users)), windows)
        # A user's hop is the normalised sum of the items' previous hop, so a history is enough to rebuild it.
        history = history.sort(1).values
        history[:, 1:] *= history[:, 1:] != history[:, :-1]  # The graph has one edge for repeated clicks.
        degrees = (history != 0).sum(1, keepdim=True).clamp(min=1)
        smoothed = nn.functional.embedding_bag(history, embedded[:, self.width :], mode="sum") * degrees.rsqrt()
        return take(unit(self.user_ids(users) * self.items.gain + smoothed), windows)


class _Spread(torch.autograd.Function):
    """The graph is symmetric, so the gradient spreads through it alike, with no transpose."""

    @staticmethod
    def forward(context: Any, graph: Tensor, values: Tensor) -> Tensor:
        context.graph = graph
        return graph @ values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.graph @ gradient.contiguous()
