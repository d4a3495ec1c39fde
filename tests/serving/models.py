"""Small model folders with random weights, for tests that need no training."""

import numpy as np
import pyarrow as pa
import torch

from recall_spark.config.settings import Model, Recommend
from recall_spark.models.building import build_towers
from recall_spark.retrieval.annoy_index import AnnoySearch
from recall_spark.retrieval.towers import item_vectors, write_weights
from recall_spark.storage import locate
from recall_spark.tables.catalogue import Catalogue, write_table
from recall_spark.tables.features import FeatureField, FeatureSpace
from recall_spark.tables.manifests import Architecture, IndexCard, ModelCard
from recall_spark.tables.ragged import to_lists

# Item "i5" has the number 5. The higher its number the more clicks an item has, and "i39" is not eligible.
ITEMS = np.arange(2, 40, dtype=np.int32)
HISTORIES = {"007": [2, 3, 4], "7": [9], "9007199254740993": list(range(10, 30)), "gone": []}
SPACE = FeatureSpace(
    fields=[FeatureField(name="a", kind="categorical"), FeatureField(name="b", kind="multi_valued", slots=2)],
    tokens=["a=x", "b=y", "b=z"],
)
CODES = np.array([[2, 3, 4], [1, 3, 0], [2, 1, 0], [1, 1, 0]], np.int32)


def write_model(folder, encoder="decay", plain=False, **recommend):
    """The folders of the model and of its users. A plain model has no features and no user embedding."""
    model, users = locate(str(folder / "model")), locate(str(folder / "users"))
    space, codes = (FeatureSpace(), CODES[:, :0]) if plain else (SPACE, CODES)
    catalogue = {
        "item": ITEMS,
        "item_id": [f"i{item}" for item in ITEMS],
        "title": [f"Item {item}" for item in ITEMS],
        "count": ITEMS,
        "eligible": ITEMS != 39,
        "features": to_lists(codes[ITEMS % 4]),
    }
    catalogue = Catalogue(pa.table(catalogue))
    catalogue.write(model)
    settings = Model(encoder=encoder, dimension=8, embedding=8, history=6, dropout=0.1, user_id=not plain)
    architecture = Architecture(model=settings, item_rows=40, user_rows=6, item_features=space, user_features=space)
    torch.manual_seed(0)
    towers = build_towers(architecture, catalogue.column("features")).eval()
    for weights in towers.state_dict().values():
        weights.normal_(std=0.3)
    write_weights(towers, model)
    AnnoySearch.build(item_vectors(towers), catalogue.column("eligible"), 2, 0).write(model)
    IndexCard(trees=2, search_k=1_000, recall=1).write(model)
    ModelCard(
        architecture=architecture,
        recommend=Recommend(k=5, **recommend),
        user_id_type="string",
        item_id_type="string",
        popularity="count",
        trained_through=0,
    ).write(model)
    table = pa.table(
        {
            "user_id": list(HISTORIES),
            "user": np.arange(2, 6, dtype=np.int32),
            "items": pa.array(HISTORIES.values(), pa.list_(pa.int32())),
            "profile": to_lists(codes),
        }
    )
    for number, part in enumerate([table[:0], table[:1], table[1:]]):
        write_table(part, users / f"part-{number}.parquet")
    return model, users
