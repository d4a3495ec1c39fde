"""MCNS (Yang et al. 2020): a Metropolis-Hastings chain draws negatives by a power of the model's own scores."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from recall_spark.sampling.distributions import segment_probabilities
from recall_spark.sampling.sampler import Sampler, Setup
from recall_spark.sampling.scene import Batch, Candidates, Contrast, Scene, cosines, take
from recall_spark.tables.catalogue import read_folder
from recall_spark.tables.manifests import Segment
from recall_spark.tables.ragged import Ragged
from recall_spark.tables.vocabulary import PADDING


class Mcns(Sampler):
    """Batches are shuffled, so each target's chain starts afresh and burns in."""

    def __init__(self, name: str, setup: Setup) -> None:
        super().__init__(name, setup)
        table = read_folder(setup.windows.neighbours)
        lists = Ragged.from_arrow(table["neighbours"])
        neighbours = np.full((len(setup.catalogue), lists.lengths.max(initial=1)), PADDING)
        neighbours[table["item"].to_numpy()] = lists.last(neighbours.shape[1])[:, ::-1]
        self.neighbours = torch.tensor(neighbours, device=setup.peers.device)

    def begin_epoch(self, segment: Segment, epoch: int) -> None:
        known = np.flatnonzero(segment_probabilities("uniform", self.setup.catalogue, segment))
        self.known = torch.tensor(known, device=self.neighbours.device)

    def propose(self, batch: Batch) -> Candidates:
        return Candidates(batch.targets[:0])  # The chain finds its own.

    def select(self, scene: Scene) -> Contrast:
        encoding, mcns = scene.encoding, self.settings.mcns
        towers, batch, users = encoding.towers, scene.batch, encoding.calm.users

        def vectors(items: Tensor) -> Tensor:
            distinct, places = items.unique(return_inverse=True)
            return take(towers.item_vectors(towers.embed_items(distinct)), places)

        with torch.no_grad():
            # On a small catalogue the chain would meet every item several times over.
            is_small = len(self.neighbours) < len(users) * mcns.steps
            everything = vectors(torch.arange(len(self.neighbours), device=users.device)) if is_small else None

            def log_weight(items: Tensor) -> Tensor:
                found = vectors(items) if everything is None else take(everything, items)
                return mcns.power * cosines(users, found) / scene.temperature

            shape = (len(users), self.settings.selected)
            states = walk(log_weight, self.known, self.neighbours, shape, mcns.steps)
        own = batch.targets[:, None] if scene.allow_repeats else batch.items[batch.windows]
        return Contrast(
            encoding.positive, cosines(encoding.users, vectors(states)), (states[..., None] == own[:, None]).any(2)
        )


def walk(
    log_weight: Callable[[Tensor], Tensor], known: Tensor, neighbours: Tensor, shape: tuple[int, int], steps: int
) -> Tensor:
    """Chains whose proposals are half uniform over the known items and half over a state's neighbours."""
    sizes = (neighbours != PADDING).sum(1)

    def chances() -> Tensor:
        return torch.rand(shape, device=known.device)

    def anywhere() -> Tensor:
        return known[torch.randint(len(known), shape, device=known.device)]

    def log_proposal(origin: Tensor, destination: Tensor) -> Tensor:
        is_neighbour, size = (take(neighbours, origin) == destination[..., None]).any(-1), sizes[origin]
        return torch.where(size > 0, (1 / len(known) + is_neighbour / size.clamp(min=1)) / 2, 1 / len(known)).log()

    states = anywhere()
    weights = log_weight(states)
    for _ in range(steps):
        nearby = neighbours[states, (chances() * sizes[states]).long()]
        proposed = torch.where((chances() < 0.5) & (sizes[states] > 0), nearby, anywhere())
        proposed_weights = log_weight(proposed)
        log_ratio = proposed_weights - weights + log_proposal(proposed, states) - log_proposal(states, proposed)
        accepted = chances().log() < log_ratio
        states, weights = torch.where(accepted, proposed, states), torch.where(accepted, proposed_weights, weights)
    return states
