"""The user tower as an ONNX graph, checked against PyTorch before anybody gets it."""

import copy
import json
import logging
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import onnxscript  # noqa: F401  PyTorch's exporter needs it, and would say so only when half done.
import torch
from torch import Tensor, nn

from recall_spark.errors import RecallError
from recall_spark.models.layers import FeatureEmbedding
from recall_spark.models.two_tower import TwoTower
from recall_spark.retrieval.towers import ITEMS_AT_ONCE, Queries, user_vectors
from recall_spark.tables.vocabulary import PADDING

TOLERANCE = 1e-4


class UserTower(nn.Module):
    """The trained tower, with no shape inside it that depends on the data."""

    embedded: Tensor

    def __init__(self, model: TwoTower) -> None:
        super().__init__()
        items = torch.arange(len(model.items.codes)).split(ITEMS_AT_ONCE)
        self.register_buffer("embedded", torch.cat([model.embed_items(part) for part in items]))
        # Seeding the memo replaces the profiles' pooling in the copy, and shares the large tables with it.
        memo: dict[int, object] = {id(part): part for part in (model.items, model.user_ids) if part}
        if model.user_features:
            memo[id(model.user_features)] = DenseFeatures(model.user_features, model.unknown_profile.shape[1])
        self.model = copy.deepcopy(model, memo)

    def forward(self, history: Tensor, user: Tensor, profile: Tensor) -> Tensor:
        reach = self.model.reach
        history = nn.functional.pad(history, (reach, 0), value=PADDING).index_select(
            1, torch.arange(reach) + history.shape[1]
        )
        return self.model.user_vectors(self.embedded, history, user, profile, torch.ones_like(history[:, :1]).bool())


class DenseFeatures(nn.Module):
    """What a FeatureEmbedding gives, by a product with a mask in place of bags of varying size."""

    members: Tensor

    def __init__(self, features: FeatureEmbedding, slots: int) -> None:
        super().__init__()
        self.table = features.table
        fields = torch.bucketize(torch.arange(slots), features.field_starts, right=True) - 1
        self.register_buffer("members", nn.functional.one_hot(fields).T.float())

    def forward(self, codes: Tensor) -> Tensor:
        weights = self.members * (codes != PADDING)[:, None]
        return weights @ self.table(codes) / weights.sum(2, keepdim=True).clamp(min=1)


@torch.no_grad()
def write_tower(model: TwoTower, sample: Queries, path: Path) -> None:
    tower = UserTower(model).eval()
    # An example of one row, or of one item, would fix that size in the graph.
    example = tuple(map(torch.from_numpy, _inputs(sample[np.zeros(2, int)], 3).values()))
    tower(*example)  # Encoders keep what they build for a length, which they must do outside the trace.
    batch, length = torch.export.Dim("batch"), torch.export.Dim("length")
    shapes = ({0: batch, 1: length}, {0: batch}, {0: batch})
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(tower, example, dynamic_shapes=shapes, output_names=["vector"], verbose=False)
    assert program
    program.model.metadata_props["unknown_profile"] = json.dumps(model.unknown_profile[0].tolist())
    program.save(path)
    _check(model, sample, path)


def _check(model: TwoTower, sample: Queries, path: Path) -> None:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for queries, length in ((sample, model.reach + 1), (sample[:1].until(np.ones(1, int)), 1)):
        (vectors,) = session.run(None, _inputs(queries, length))
        gap = np.abs(vectors - user_vectors(model, queries)).max()
        if not gap <= TOLERANCE:
            raise RecallError(f"the ONNX tower's vectors differ from PyTorch's by {gap:.2g}, so nothing is exported")


def _inputs(queries: Queries, length: int) -> dict[str, np.ndarray]:
    arrays = {"history": queries.histories.last(length), "user": queries.users, "profile": queries.profiles}
    return {name: array.astype(np.int64) for name, array in arrays.items()}
