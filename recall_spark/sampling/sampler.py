"""The interface of every negative sampler: where candidates come from, and how some are selected."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from recall_spark.config.methods import find_method
from recall_spark.config.settings import Settings
from recall_spark.errors import ConfigError
from recall_spark.sampling.scene import Batch, Candidates, Contrast, Scene
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.layout import WindowsFolder
from recall_spark.tables.manifests import Segment


class Peers(Protocol):
    """The ranks that train together."""

    rank: int
    size: int
    device: torch.device

    def gather(self, tensor: Tensor) -> Tensor:
        """Every rank's tensor of one shape, joined along the first dimension."""


@dataclass(frozen=True)
class Setup:
    settings: Settings
    catalogue: Catalogue
    users: int
    windows: WindowsFolder
    peers: Peers
    model: Any
    """The towers being trained."""
    new_towers: Callable[[], Any]
    """Untrained towers of the same shape."""


class Sampler(nn.Module):
    """Parameters are trained and buffers are checkpointed along with the model's."""

    def __init__(self, name: str, setup: Setup) -> None:
        super().__init__()
        self.name, self.setup, self.settings = name, setup, setup.settings.negatives

    def begin_epoch(self, segment: Segment, epoch: int) -> None:
        """`epoch` counts all passes before this one, over any segment's table."""

    def propose(self, batch: Batch) -> Candidates:
        raise NotImplementedError

    def select(self, scene: Scene) -> Contrast:
        return scene.contrast()

    def losses(self, scene: Scene) -> Tensor:
        """One loss a target. Only a method with a second objective has to change this."""
        return scene.loss(self.select(scene))


def build_sampler(name: str, setup: Setup) -> Sampler:
    module, _, attribute = find_method(name).sampler.partition(":")
    try:
        kind = getattr(importlib.import_module(module, __package__), attribute)
    except (ImportError, AttributeError) as error:
        raise ConfigError(f"cannot load the sampler {name} on the executors: {error}") from error
    return kind(name, setup)
