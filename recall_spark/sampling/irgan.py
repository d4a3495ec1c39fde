"""IRGAN (Wang et al. 2017): a generator learns to pick the negatives that the served model finds likeliest."""

import torch
from torch import Tensor

from recall_spark.sampling.popularity import UniformPool
from recall_spark.sampling.sampler import Setup
from recall_spark.sampling.scene import Contrast, Scene, draw_columns
from recall_spark.tables.manifests import Segment

POSITIVE_SHARE = 0.2
GENERATOR_DRAWS = 16


class Irgan(UniformPool):
    """The served model is the discriminator. Both models step together, each on its own loss."""

    def __init__(self, name: str, setup: Setup) -> None:
        super().__init__(name, setup)
        self.generator = setup.new_towers()

    def begin_epoch(self, segment: Segment, epoch: int) -> None:
        super().begin_epoch(segment, epoch)
        self.is_pretraining = epoch < self.settings.irgan.pretraining_epochs

    def losses(self, scene: Scene) -> Tensor:
        logits = _with_positive(scene.contrast(scene.through(self.generator)), scene.temperature)
        columns = draw_columns(logits[:, 1:].detach() / self.settings.irgan.temperature, self.settings.selected)
        if self.is_pretraining:
            generator_loss = -logits.log_softmax(1)[:, 0]
        else:
            judged = _with_positive(scene.contrast(scene.encoding.calm), scene.temperature)
            generator_loss = policy_loss(logits, judged + scene.loss.bias.detach(), GENERATOR_DRAWS)
        return scene.loss(scene.choose(columns)) + generator_loss


def policy_loss(logits: Tensor, judged: Tensor, draws: int) -> Tensor:
    """REINFORCE for the generator's logits under the discriminator's. Column 0 is the positive."""
    log_p = logits.log_softmax(1)
    with torch.no_grad():
        p = log_p.exp()
        mixture = (1 - POSITIVE_SHARE) * p
        mixture[:, 0] += POSITIVE_SHARE
        columns = draw_columns(mixture.log(), draws)
        importance = p.gather(1, columns) / mixture.gather(1, columns).clamp(min=1e-30)
        rewards = (2 * judged.gather(1, columns).sigmoid() - 1) * importance
    return -(rewards * log_p.gather(1, columns)).mean(1)


def _with_positive(contrast: Contrast, temperature: float) -> Tensor:
    negatives = (contrast.negatives / temperature).masked_fill(contrast.masked, -1e4)
    return torch.cat([contrast.positive[:, None] / temperature, negatives], 1)
