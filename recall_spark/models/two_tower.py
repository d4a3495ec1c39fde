"""The DSSM: a user tower and an item tower that share the item embeddings."""

import numpy as np
import torch
from torch import Tensor, nn

from recall_spark.models.encoders import build_encoder
from recall_spark.models.layers import FeatureEmbedding, ItemEmbedding, Tower, embedding_table, unit
from recall_spark.sampling.scene import take
from recall_spark.tables.manifests import Architecture
from recall_spark.tables.vocabulary import UNKNOWN

PROFILE_WIDTH = 8
# Training hides this share of profiles, so that a bare history is something that the model has met.
PROFILE_DROPOUT = 0.1


class TwoTower(nn.Module):
    unknown_profile: Tensor

    def __init__(self, architecture: Architecture, item_codes: np.ndarray) -> None:
        super().__init__()
        model, items, users = architecture.model, architecture.item_features, architecture.user_features
        assert model.embedding and model.dimension and model.history and model.dropout is not None
        self.reach, self.dropout, self.dimension = model.history, model.dropout, model.dimension
        self.register_buffer("unknown_profile", torch.tensor(users.unknown(1)), persistent=False)

        self.items = ItemEmbedding(items, item_codes, model.embedding)
        self.user_ids = embedding_table(architecture.user_rows, PROFILE_WIDTH) if model.user_id else None
        self.user_features = FeatureEmbedding(users, PROFILE_WIDTH) if users.fields else None
        self.encoder = build_encoder(model)

        shape = (model.dimension, model.activation, model.embedding)
        inputs = self.encoder.summaries * model.embedding + (len(users.fields) + model.user_id) * PROFILE_WIDTH
        self.user_tower = Tower(inputs, model.user_layers, *shape, summaries=self.encoder.summaries)
        is_plain = not model.item_layers and model.embedding == model.dimension
        self.item_tower = None if is_plain else Tower(model.embedding, model.item_layers, *shape)

    def embed_items(self, items: Tensor) -> Tensor:
        return self.items(items)

    def item_vectors(self, embedded: Tensor) -> Tensor:
        return unit(embedded) if self.item_tower is None else self.item_tower(embedded)

    def user_vectors(
        self, embedded: Tensor, history: Tensor, users: Tensor, profiles: Tensor, wanted: Tensor
    ) -> Tensor:
        """A vector, or one an interest, for each true entry of `wanted`, a mask over the history's last positions.

        The history holds row numbers of `embedded`, whose row 0 is padding.
        """
        present, history = history != 0, take(embedded, history)
        if self.training and self.dropout:
            # One mask for all windows: drawing one each would cost as much as the pooling.
            history = history * nn.functional.dropout(torch.ones_like(history[0]), self.dropout)
        inputs = self.encoder(history, present, wanted.shape[1])
        if profile := self._embed_profiles(users, profiles):
            joined = torch.cat(profile, 1)
            for _ in range(inputs.dim() - 2):
                joined = joined[:, None]
            inputs = torch.cat([inputs, joined.expand(*inputs.shape[:-1], -1)], -1)
        inputs = inputs.flatten(0, 1).index_select(0, wanted.flatten().nonzero()[:, 0])
        return self.user_tower(inputs.flatten(0, -2)).unflatten(0, inputs.shape[:-1])

    def _embed_profiles(self, users: Tensor, profiles: Tensor) -> list[Tensor]:
        if self.training and self.dropout:
            hidden = torch.rand(len(users), device=users.device) < PROFILE_DROPOUT
            users = users.masked_fill(hidden, UNKNOWN)
            profiles = torch.where(hidden[:, None], self.unknown_profile, profiles)
        parts = []
        if self.user_ids is not None:
            parts.append(self.user_ids(users) * self.items.gain)
        if self.user_features is not None:
            parts.append(self.user_features(profiles).flatten(1) * self.items.gain)
        return parts
