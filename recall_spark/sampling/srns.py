"""SRNS (Ding et al. 2020): negatives that score high and unsteadily, as hidden positives score high steadily."""

from typing import Any

import torch
from torch import Tensor, nn

from recall_spark.sampling.popularity import UniformPool
from recall_spark.sampling.sampler import Setup
from recall_spark.sampling.scene import Batch, Candidates, Contrast, Scene, cosines, take
from recall_spark.tables.manifests import Segment
from recall_spark.tables.vocabulary import PADDING

SNAPSHOTS = 5


class Srns(UniformPool):
    """State: 4 bytes a user for each remembered item, and five frozen copies of the towers."""

    memory: Tensor

    def __init__(self, name: str, setup: Setup) -> None:
        super().__init__(name, setup)
        self.register_buffer("memory", torch.full((setup.users, self.settings.srns.memory), PADDING, dtype=torch.int32))
        self.snapshots: Any = nn.ModuleList(setup.new_towers().requires_grad_(False) for _ in range(SNAPSHOTS))

    def begin_epoch(self, segment: Segment, epoch: int) -> None:
        super().begin_epoch(segment, epoch)
        self.epoch = epoch
        self.snapshots.eval()
        if epoch:
            self.snapshots[(epoch - 1) % SNAPSHOTS].load_state_dict(self.setup.model.state_dict())

    def propose(self, batch: Batch) -> Candidates:
        remembered = self.memory[batch.columns["user"]].long()
        self._held = torch.where(remembered == PADDING, self._draw(batch, remembered.shape[1]), remembered)
        return Candidates(self._held[batch.windows])

    def select(self, scene: Scene) -> Contrast:
        srns = self.settings.srns
        with torch.no_grad():
            encodings = [scene.encoding.calm, *(scene.through(each) for each in self.snapshots[: self.epoch])]
            contrasts = [scene.contrast(encoding) for encoding in encodings]
            now, *past = (outranking(each.negatives, each.positive, scene.temperature) for each in contrasts)
            merits = merit(now, past, srns.variance_weight * min(1, self.epoch / srns.warm_up_epochs))
            self._remember(scene)
        return scene.choose(merits.masked_fill(scene.masked, -1).argmax(1, keepdim=True))

    def _draw(self, batch: Batch, count: int) -> Tensor:
        """[windows, count] uniform items that are not the user's own."""
        last_targets = batch.is_target.sum(1).cumsum(0) - 1
        return self.source.own(batch, count)[last_targets]

    def _remember(self, scene: Scene) -> None:
        """Offer each window's user new items, and keep as many as before, drawn by their latest scores."""
        batch, towers, size = scene.batch, scene.encoding.towers, self._held.shape[1]
        offered = torch.cat([self._held, self._draw(batch, self.settings.srns.refresh)], 1).sort(1).values
        items, places = offered.unique(return_inverse=True)
        users = scene.encoding.calm.users[batch.is_target.sum(1).cumsum(0) - 1]
        logits = cosines(users, take(towers.item_vectors(towers.embed_items(items)), places)) / scene.temperature
        is_void = (offered == PADDING) | (offered == offered.roll(1, 1))
        # Adding Gumbel noise and keeping the largest draws without replacement.
        noisy = logits / self.settings.srns.temperature - torch.empty_like(logits).exponential_().log()
        kept = offered.gather(1, noisy.masked_fill(is_void, -torch.inf).topk(size).indices)
        # Every rank keeps the same memory. A user with several windows here keeps the last one's.
        rows = self.setup.peers.gather(torch.cat([batch.columns["user"][:, None], kept], 1))
        owners, groups = rows[:, 0].unique(return_inverse=True)
        last = torch.zeros_like(owners).scatter_reduce_(0, groups, torch.arange(len(rows), device=rows.device), "amax")
        self.memory[owners] = rows[last, 1:].int()


def outranking(negatives: Tensor, positive: Tensor, temperature: float) -> Tensor:
    return ((negatives - positive[:, None]) / temperature).sigmoid()


def merit(now: Tensor, past: list[Tensor], variance_weight: float) -> Tensor:
    """The chance of outranking the positive, plus its standard deviation over the latest epochs' ends."""
    if not past:
        return now
    stacked = torch.stack(past)
    return now + variance_weight * (stacked - stacked.mean(0)).square().mean(0).sqrt()
