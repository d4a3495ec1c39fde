"""AdvIR (Park and Chang 2019): likely negatives, met both as they are and under the worst small shift."""

from dataclasses import replace

import torch
from torch import Tensor

from recall_spark.sampling.popularity import UniformPool
from recall_spark.sampling.scene import Scene, draw_columns


class Advir(UniformPool):
    def losses(self, scene: Scene) -> Tensor:
        advir, encoding = self.settings.advir, scene.encoding
        columns = draw_columns(scene.scores() / advir.temperature, self.settings.selected)
        clean = scene.loss(scene.choose(columns))
        shift = worst_shift(clean.sum(), encoding.embedded, advir.epsilon)
        shifted = replace(scene, encoding=replace(encoding, embedded=encoding.embedded + shift))
        return clean + scene.loss(shifted.choose(columns))


def worst_shift(loss: Tensor, embedded: Tensor, epsilon: float) -> Tensor:
    """For each row, the step of length epsilon that raises the loss fastest. No parameter gains a gradient."""
    (gradient,) = torch.autograd.grad(loss, embedded, retain_graph=True)
    return epsilon * torch.nn.functional.normalize(gradient, dim=1, eps=1e-18)
