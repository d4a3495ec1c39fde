"""One step's loss, in the order of the mathematics: candidates, towers, accidental hits, selection, loss."""

import torch
from torch import Tensor, nn

from recall_spark.models.losses import RankingLoss
from recall_spark.models.two_tower import TwoTower
from recall_spark.sampling.sampler import Batch, Sampler, Scene
from recall_spark.tables.vocabulary import PADDING


class Objective(nn.Module):
    def __init__(self, model: TwoTower, sampler: Sampler, loss: RankingLoss, allow_repeats: bool) -> None:
        super().__init__()
        self.model, self.sampler, self.loss, self.allow_repeats = model, sampler, loss, allow_repeats

    def forward(self, batch: Batch) -> Tensor:
        """The sum of the targets' losses."""
        candidates = self.sampler.propose(batch)
        # Each distinct item passes through the item tower once.
        items, places = torch.cat([batch.items.flatten(), candidates.items.flatten()]).unique(return_inverse=True)
        windows = places[: batch.items.numel()].view_as(batch.items)
        negatives = places[batch.items.numel() :].view_as(candidates.items)
        targets = windows[:, -batch.length :][batch.is_target]
        embedded = self.model.embed_items(items)
        vectors = self.model.item_vectors(embedded)
        users = self.model.user_vectors(
            _take(embedded, windows[:, :-1]),
            batch.items[:, :-1] != PADDING,
            batch.columns["user"],
            batch.columns["profile"],
            batch.is_target,
        )
        if self.allow_repeats:
            masked = (negatives == targets[:, None]) | (candidates.items == PADDING)
        else:
            # Serving filters a user's own items out, so nothing is gained by pushing them down.
            own = (items == PADDING).repeat(len(windows), 1).scatter_(1, windows, True)
            is_shared = negatives.dim() == 1
            masked = (
                own[:, negatives].index_select(0, batch.windows)
                if is_shared
                else own[batch.windows[:, None], negatives]
            )
        scene = Scene(batch, candidates, users, _take(vectors, targets), _take(vectors, negatives), masked, self.loss)
        return self.loss(self.sampler.select(scene)).sum()


def _take(rows: Tensor, places: Tensor) -> Tensor:
    return rows.index_select(0, places.flatten()).view(*places.shape, -1)
