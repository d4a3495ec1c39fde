"""AdamW for the towers, and for the embedding tables an update of only the rows that a step touched."""

from typing import Any

import torch
from torch import Tensor, nn

from recall_spark.config.settings import Train
from recall_spark.training.ranks import Ranks

SQUARES_DECAY = 0.98


def embedding_tables(module: nn.Module) -> dict[str, Tensor]:
    return {
        f"{name}.weight": part.weight
        for name, part in module.named_modules()
        if isinstance(part, nn.Embedding) and part.sparse
    }


class Optimiser:
    """Rows follow RMSprop with one running square a row.

    Momentum, applied only when a row comes up, scored worse, and its state would triple the tables' memory.
    """

    def __init__(self, module: nn.Module, settings: Train, ranks: Ranks) -> None:
        self._settings, self._ranks = settings, ranks
        self._tables = embedding_tables(module)
        # Each row's running mean square, and the weight that this mean has gathered since it began at zero.
        self._squares = {name: table.new_zeros(len(table), 2) for name, table in self._tables.items()}
        dense = [part for name, part in module.named_parameters() if part.requires_grad and name not in self._tables]
        # As a group, since LightGCN has no such parameters and an empty list is refused.
        self._adam = torch.optim.AdamW(
            [{"params": dense}], betas=(0.9, SQUARES_DECAY), weight_decay=settings.weight_decay, fused=True
        )

    @torch.no_grad()
    def step(self, rate_scale: float) -> None:
        self._adam.param_groups[0]["lr"] = self._settings.learning_rate * rate_scale
        self._adam.step()
        self._adam.zero_grad()
        assert self._settings.embedding_learning_rate
        rate = self._settings.embedding_learning_rate * rate_scale
        for name, (rows, gradients) in self._row_gradients().items():
            table, squares = self._tables[name], self._squares[name]
            latest = torch.stack([gradients.square().mean(1), torch.ones_like(gradients[:, 0])], 1)
            running = squares.index_select(0, rows).lerp_(latest, 1 - SQUARES_DECAY)
            squares.index_copy_(0, rows, running)
            scale = (running[:, :1] / running[:, 1:]).sqrt_().add_(1e-9)
            weights = table.index_select(0, rows).mul_(1 - rate * self._settings.weight_decay)
            table.index_copy_(0, rows, weights.addcdiv_(gradients, scale, value=-rate))
            table.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "squares": self._squares}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        self._squares = state["squares"]

    def _row_gradients(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Each table's touched rows and their gradients, averaged over the ranks as DDP does for the rest."""
        sparse = {name: table.grad for name, table in self._tables.items() if table.grad is not None}
        local = [part for gradient in sparse.values() for part in (gradient._indices()[0].int(), gradient._values())]
        gathered, merged = self._ranks.gather_uneven(local), {}
        for name, touched, values in zip(sparse, gathered[::2], gathered[1::2], strict=True):
            rows, positions = touched.long().unique(return_inverse=True)
            sums = values.new_zeros(len(rows), values.shape[1]).index_add_(0, positions, values)
            merged[name] = rows, sums.div_(self._ranks.size)
        return merged
