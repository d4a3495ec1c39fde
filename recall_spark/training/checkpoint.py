"""Where training stands after an epoch: enough to go on as if it had never stopped."""

import io
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor, nn
from upath import UPath

from recall_spark.storage import write_atomically
from recall_spark.training.optimiser import Optimiser


@dataclass
class Progress:
    curve: list[dict[str, Any]] = field(default_factory=list)
    finished: list[str] = field(default_factory=list)
    steps: int = 0
    targets: int = 0
    stepping_seconds: float = 0
    waiting_seconds: float = 0
    best_epoch: int = 0
    best_score: float = -1
    best_weights: dict[str, Tensor] | None = None
    warmer: dict[str, Tensor] = field(default_factory=dict)
    warming_gains: dict[str, float] = field(default_factory=dict)

    @property
    def warmed(self) -> list[str]:
        return [group for group, gain in self.warming_gains.items() if gain > 0]

    def epochs(self, segment: str) -> int:
        return sum(epoch["segment"] == segment for epoch in self.curve)


def write_checkpoint(path: UPath, progress: Progress, objective: nn.Module, optimiser: Optimiser) -> None:
    state = {
        "progress": {part.name: getattr(progress, part.name) for part in fields(progress)},
        "objective": objective.state_dict(),
        "optimiser": optimiser.state_dict(),
    }
    buffer = io.BytesIO()
    torch.save(state, buffer)
    write_atomically(path, buffer.getvalue())


def resume(path: UPath, objective: nn.Module, optimiser: Optimiser, device: torch.device) -> Progress:
    """Restore the checkpoint, if there is one."""
    if not path.exists():
        return Progress()
    state = torch.load(io.BytesIO(path.read_bytes()), map_location=device, weights_only=True)
    objective.load_state_dict(state["objective"])
    optimiser.load_state_dict(state["optimiser"])
    return Progress(**state["progress"])
