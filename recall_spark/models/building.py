"""The towers that an architecture describes."""

import numpy as np
from torch import Tensor

from recall_spark.models.light_gcn import LightGcn
from recall_spark.models.two_tower import TwoTower
from recall_spark.tables.manifests import Architecture
from recall_spark.tables.vocabulary import FIRST_ID

AnyTowers = TwoTower | LightGcn


def build_towers(architecture: Architecture, item_codes: np.ndarray) -> AnyTowers:
    return (LightGcn if architecture.model.encoder == "lightgcn" else TwoTower)(architecture, item_codes)


def load_grown(towers: AnyTowers, earlier: dict[str, Tensor]) -> None:
    """Take over earlier weights. New items start at the mean embedding, and other new rows at zero."""
    for name, weights in towers.state_dict().items():
        known = len(earlier[name])
        weights[:known] = earlier[name]
        weights[known:] = earlier[name][FIRST_ID:].mean(0) if name == "items.ids.weight" else 0
