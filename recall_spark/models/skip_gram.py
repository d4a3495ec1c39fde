"""item2vec (Barkan and Koenigstein 2016): skip-gram with negative sampling, with histories as sentences."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from recall_spark.models.layers import embedding_table
from recall_spark.sampling.scene import take
from recall_spark.tables.vocabulary import PADDING


class SkipGram(nn.Module):
    def __init__(self, items: int, width: int) -> None:
        super().__init__()
        self.centres, self.contexts = embedding_table(items, width), embedding_table(items, width)
        nn.init.zeros_(self.contexts.weight)

    def forward(self, centres: Tensor, contexts: Tensor, negatives: Tensor) -> Tensor:
        """The summed loss of [pairs] centres and contexts, with [pairs, n] negatives of which PADDING is a gap."""
        others = torch.cat([contexts[:, None], negatives], 1)
        logits = (_look_up(self.contexts, others) * _look_up(self.centres, centres)[:, None]).sum(2)
        return softplus(-logits[:, 0]).sum() + (softplus(logits[:, 1:]) * (negatives != PADDING)).sum()


def keep_chances(counts: Tensor, threshold: float) -> Tensor:
    """Frequent items are thinned out, which also brings rarer ones within each other's radius."""
    ratio = threshold * counts.sum() / counts.clamp(min=1)
    return (ratio.sqrt() + ratio).clamp(max=1)


def draw_pairs(windows: Tensor, length: int, keep: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """Centres and their contexts. Two events belong to the window in whose last `length` the later one stands."""
    is_kept = (windows != PADDING) & (torch.rand(windows.shape, device=windows.device) < keep[windows])
    rows, positions = is_kept.nonzero(as_tuple=True)
    items, is_own = windows[rows, positions], positions >= windows.shape[1] - length
    radii = torch.randint(1, radius + 1, items.shape, device=windows.device)
    centres, contexts = [], []
    for gap in range(1, radius + 1):
        earlier, later = slice(None, -gap), slice(gap, None)
        is_pair = (rows[earlier] == rows[later]) & is_own[later]
        for centre, context in ((earlier, later), (later, earlier)):
            chosen = is_pair & (radii[centre] >= gap)
            centres.append(items[centre][chosen])
            contexts.append(items[context][chosen])
    return torch.cat(centres), torch.cat(contexts)


def _look_up(table: nn.Embedding, items: Tensor) -> Tensor:
    distinct, places = items.unique(return_inverse=True)
    return take(table(distinct), places)
