"""The interface of every negative sampler: where candidates come from, and how some are selected."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor, nn

from recall_spark.config.settings import Settings
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.manifests import Segment
from recall_spark.tables.vocabulary import PADDING


class Peers(Protocol):
    """The ranks that train together."""

    rank: int
    size: int
    device: torch.device

    def gather(self, tensor: Tensor) -> Tensor:
        """Every rank's tensor, joined along the first dimension."""


@dataclass(frozen=True)
class Setup:
    settings: Settings
    catalogue: Catalogue
    peers: Peers
    draws: Callable[[Segment], Tensor]
    """How often each item stands among the negatives of a segment's table."""


@dataclass(frozen=True)
class Batch:
    """One rank's rows of the training table."""

    columns: dict[str, Tensor]
    length: int
    step: int

    @property
    def items(self) -> Tensor:
        """[windows, history + length], padded on the left."""
        return self.columns["items"]

    @cached_property
    def is_target(self) -> Tensor:
        """[windows, length]: whether each of the last items has one before it."""
        return self.items[:, -self.length - 1 : -1] != PADDING

    @cached_property
    def windows(self) -> Tensor:
        """[targets]: the window of each target."""
        return self.is_target.nonzero()[:, 0]

    @cached_property
    def targets(self) -> Tensor:
        return self.items[:, -self.length :][self.is_target]


@dataclass(frozen=True)
class Candidates:
    items: Tensor
    """[pool], shared by all targets, or [targets, n]. PADDING marks a gap."""
    log_expected: Tensor | None = None
    """ln(n q) for each: how often it is expected among the draws, where that is known."""


@dataclass(frozen=True)
class Contrast:
    """What a loss consumes: cosines."""

    positive: Tensor
    """[targets]"""
    negatives: Tensor
    """[targets, n]"""
    masked: Tensor
    """True where a negative must not count, such as an accidental hit."""
    log_expected: Tensor | None = None


@dataclass(frozen=True)
class Scene:
    """A batch and its candidates after the towers."""

    batch: Batch
    candidates: Candidates
    users: Tensor
    positives: Tensor
    negatives: Tensor
    """The candidates' vectors."""
    masked: Tensor
    """[targets, candidates]"""
    loss: Callable[[Contrast], Tensor]

    def contrast(self) -> Contrast:
        """Every candidate as a negative."""
        positive = (self.users * self.positives).sum(-1)
        return Contrast(positive, cosines(self.users, self.negatives), self.masked, self.candidates.log_expected)


class Sampler(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup, self.settings = setup, setup.settings.negatives

    def begin_epoch(self, segment: Segment) -> None:
        """Training moves on to another pass, over the same segment's table or the next one's."""

    def propose(self, batch: Batch) -> Candidates:
        raise NotImplementedError

    def select(self, scene: Scene) -> Contrast:
        return scene.contrast()


def cosines(users: Tensor, items: Tensor) -> Tensor:
    """[targets, n] for a shared pool of item vectors, or for each target's own."""
    return users @ items.T if items.dim() == 2 else (users[:, None] * items).sum(-1)
