"""MixGCF (Huang et al. 2021): a synthetic negative, mixed from the positive and from several items' hops."""

import torch
from torch import Tensor

from recall_spark.sampling.popularity import UniformPool
from recall_spark.sampling.scene import Batch, Candidates, Contrast, Scene, take


class MixGcf(UniformPool):
    def propose(self, batch: Batch) -> Candidates:
        return Candidates(self.source.own(batch, self.settings.mixgcf.candidates))

    def select(self, scene: Scene) -> Contrast:
        encoding = scene.encoding
        hops = encoding.embedded.view(len(encoding.items), -1, encoding.users.shape[1])
        # Each item's hops add up to its unit vector, and the mixture is not normalised again: a blend of
        # several items points at the user more squarely than any real one, and no positive could beat it.
        hops = hops / hops.sum(1, keepdim=True).norm(dim=2, keepdim=True).clamp(min=1e-6)
        shares = torch.rand(len(encoding.users), hops.shape[1], 1, device=hops.device)
        positives = take(hops, encoding.places(scene.batch.targets))
        mixed = mix_hops(encoding.users.detach(), positives, hops, scene.places, scene.masked, shares)
        negative = (encoding.users * mixed.sum(1)).sum(1, keepdim=True)
        return Contrast(encoding.positive, negative, scene.masked.all(1, keepdim=True))


def mix_hops(users: Tensor, positives: Tensor, hops: Tensor, places: Tensor, masked: Tensor, shares: Tensor) -> Tensor:
    """[targets, hops, width]: at each hop, the positive's share mixed with the candidate closest to the user.

    A hop's share is the same for all candidates, so the one that is closest after mixing is closest before.
    """
    count = hops.shape[1]
    with torch.no_grad():
        closeness = torch.stack([torch.bmm(take(hops, column), users[..., None])[..., 0] for column in places.T], 1)
        winners = places.gather(1, closeness.masked_fill_(masked[..., None], -torch.inf).argmax(1))
    chosen = take(hops.flatten(0, 1), winners * count + torch.arange(count, device=hops.device))
    return torch.lerp(chosen, positives, shares)
