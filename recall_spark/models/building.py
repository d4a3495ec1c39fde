"""The towers that an architecture describes."""

import numpy as np
from torch import Tensor

from recall_spark.models.light_gcn import LightGcn
from recall_spark.models.two_tower import TwoTower
from recall_spark.tables.manifests import Architecture

AnyTowers = TwoTower | LightGcn


def build_towers(architecture: Architecture, item_codes: np.ndarray) -> AnyTowers:
    return (LightGcn if architecture.model.encoder == "lightgcn" else TwoTower)(architecture, item_codes)


def load_grown(towers: AnyTowers, earlier: dict[str, Tensor]) -> None:
    """Take over earlier weights. Rows that the tables have gained since keep their fresh values."""
    for name, weights in towers.state_dict().items():
        weights[: len(earlier[name])] = earlier[name]
