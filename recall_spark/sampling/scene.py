"""What a sampler works on: a batch, its vectors, and candidates to contrast them with."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from recall_spark.tables.vocabulary import PADDING


class Towers(Protocol):
    dropout: float
    training: bool

    def train(self, mode: bool = True) -> Any: ...

    def embed_items(self, items: Tensor) -> Tensor: ...

    def item_vectors(self, embedded: Tensor) -> Tensor: ...

    def user_vectors(
        self, embedded: Tensor, history: Tensor, users: Tensor, profiles: Tensor, wanted: Tensor
    ) -> Tensor:
        """`history` holds row numbers of `embedded`, whose row 0 is padding."""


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


class Loss(Protocol):
    temperature: float

    @property
    def bias(self) -> Tensor:
        """What BCE adds to every logit."""

    def __call__(self, contrast: Contrast) -> Tensor: ...


@dataclass(frozen=True)
class Encoding:
    """A batch after the towers. Each distinct item passes through them once."""

    towers: Towers
    batch: Batch
    items: Tensor
    """Sorted, from PADDING on."""
    windows: Tensor
    """The batch's items as places in `items`."""
    embedded: Tensor

    @classmethod
    def of(cls, towers: Towers, batch: Batch, *candidates: Tensor) -> "Encoding":
        parts = [batch.items, batch.items.new_full((1,), PADDING), *candidates]
        items, places = torch.cat([part.flatten() for part in parts]).unique(return_inverse=True)
        return cls(towers, batch, items, places[: batch.items.numel()].view_as(batch.items), towers.embed_items(items))

    @cached_property
    def vectors(self) -> Tensor:
        return self.towers.item_vectors(self.embedded)

    @cached_property
    def users(self) -> Tensor:
        """[targets, dimension], or [targets, interests, dimension]."""
        columns = self.batch.columns
        return self.towers.user_vectors(
            self.embedded, self.windows[:, :-1], columns["user"], columns["profile"], self.batch.is_target
        )

    @cached_property
    def positive(self) -> Tensor:
        """[targets]: the cosine of each user and target."""
        targets = self.windows[:, -self.batch.length :][self.batch.is_target]
        return cosines(self.users, take(self.vectors, targets[:, None]))[:, 0]

    @cached_property
    def calm(self) -> "Encoding":
        """The same without gradients or dropout, for choosing hard negatives."""
        calm, was_training = replace(self, embedded=self.embedded.detach()), self.towers.training
        with torch.no_grad():
            self.towers.train(was_training and not self.towers.dropout)
            _ = calm.positive
            self.towers.train(was_training)
        return calm

    def places(self, items: Tensor) -> Tensor:
        return torch.searchsorted(self.items, items.contiguous())


@dataclass(frozen=True)
class Scene:
    encoding: Encoding
    candidates: Candidates
    loss: Loss
    allow_repeats: bool

    @property
    def batch(self) -> Batch:
        return self.encoding.batch

    @property
    def temperature(self) -> float:
        return self.loss.temperature

    @cached_property
    def places(self) -> Tensor:
        return self.encoding.places(self.candidates.items)

    @cached_property
    def masked(self) -> Tensor:
        """[targets, candidates]: gaps and accidental hits."""
        items, windows = self.candidates.items, self.encoding.windows
        if self.allow_repeats:
            return (items == self.batch.targets[:, None]) | (items == PADDING)
        # Serving filters a user's own items out, so nothing is gained by pushing any of them down.
        own = (self.encoding.items == PADDING).repeat(len(windows), 1).scatter_(1, windows, True)
        if items.dim() == 1:
            return own[:, self.places].index_select(0, self.batch.windows)
        return own[self.batch.windows[:, None], self.places]

    def contrast(self, encoding: Encoding | None = None) -> Contrast:
        """Every candidate as a negative, by this scene's encoding or by another of the same items."""
        encoding = encoding or self.encoding
        negatives = cosines(encoding.users, take(encoding.vectors, self.places))
        return Contrast(encoding.positive, negatives, self.masked, self.candidates.log_expected)

    def scores(self) -> Tensor:
        """[targets, candidates]: the logits to choose by, lowest of all where masked."""
        return (self.contrast(self.encoding.calm).negatives / self.temperature).masked_fill_(self.masked, -1e4)

    def choose(self, columns: Tensor) -> Contrast:
        """Only the [targets, n] chosen candidates, scored again with gradients."""
        places = self.places[columns] if self.places.dim() == 1 else self.places.gather(1, columns)
        negatives = cosines(self.encoding.users, take(self.encoding.vectors, places))
        return Contrast(self.encoding.positive, negatives, self.masked.gather(1, columns))

    def through(self, towers: Towers) -> Encoding:
        """The same batch and candidates after other towers."""
        return replace(self.encoding, towers=towers, embedded=towers.embed_items(self.encoding.items))


def take(rows: Tensor, places: Tensor) -> Tensor:
    return rows.index_select(0, places.flatten()).view(*places.shape, *rows.shape[1:])


def cosines(users: Tensor, items: Tensor) -> Tensor:
    """[targets, n] for a shared pool of item vectors, or for each target's own.

    A user with several interests meets each item with the closest one, as in serving. Meeting the negatives with the
    target's interest, as ComiRec does, leaves the other interests free to like them, and validated far worse.
    """
    if users.dim() == 3:
        return (users @ items.mT).max(1).values
    return users @ items.T if items.dim() == 2 else (users[:, None] * items).sum(-1)


def draw_columns(logits: Tensor, draws: int) -> Tensor:
    """[rows, draws] from each row's softmax, with replacement. torch.multinomial takes several times as long."""
    cumulative = logits.softmax(1).cumsum(1)
    chances = torch.rand(len(logits), draws, device=logits.device) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, chances, right=True).clamp_(max=logits.shape[1] - 1)
