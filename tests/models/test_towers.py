import numpy as np
import pytest
import torch

from recall_spark.config.settings import Model
from recall_spark.models.building import build_towers, load_grown
from recall_spark.models.pooling import DecayPooling
from recall_spark.retrieval.towers import Queries, item_vectors, user_vectors
from recall_spark.sampling.scene import Batch, Encoding
from recall_spark.tables.features import FeatureSpace
from recall_spark.tables.manifests import Architecture
from tests.support import ragged


def towers(encoder, items=12, history=3):
    model = Model(encoder=encoder, dimension=8, embedding=8, history=history, blocks=2, dropout=0)
    architecture = Architecture(
        model=model, item_rows=items, user_rows=5, item_features=FeatureSpace(), user_features=FeatureSpace()
    )
    built = build_towers(architecture, np.zeros((items, 0), np.int32))
    with torch.no_grad():
        for parameter in built.parameters():
            parameter.normal_()
    return built


def served(model, histories, users):
    return user_vectors(model.eval(), Queries(ragged(histories), np.array(users), np.zeros((len(users), 0), np.int32)))


def trained(model, windows, users, length):
    columns = {"items": torch.tensor(windows), "user": torch.tensor(users), "profile": torch.zeros(len(users), 0)}
    return Encoding.of(model, Batch(columns, length, 0)).users.detach().numpy()


def test_pooling_is_a_decayed_mean_of_what_is_present():
    embedded, present = torch.tensor([[[99.0], [1], [2], [4]]]), torch.tensor([[False, True, True, True]])
    pooled = DecayPooling([0, 0.5, 1], reach=8)(embedded, present, outputs=1)
    assert pooled.flatten().tolist() == pytest.approx([4, (4 + 1 + 0.25) / 1.75, 7 / 3])


@pytest.mark.parametrize("encoder", ["mean", "decay", "multi-interest", "attention"])
def test_each_position_of_a_window_sees_exactly_what_serving_would(encoder):
    model, history = towers(encoder, history=8 if encoder == "attention" else 3), [2, 3, 4, 5, 6, 7]
    in_window = trained(model, [[0] * 5 + history], [2], length=8)
    prefixes = [history[:end] for end in range(1, 6)]
    np.testing.assert_allclose(in_window, served(model, prefixes, [2] * 5), atol=1e-5)
    np.testing.assert_allclose(in_window[0], served(model, prefixes[:1], [2])[0], atol=1e-5)


def test_lightgcn_is_the_mean_of_normalised_hops_in_training_and_without_the_graph():
    model, histories = towers("lightgcn"), [[2, 3, 4], [3, 5], [2, 3, 6, 7]]
    users, items = ragged(histories).flatten()
    model.connect(users + 2, items)
    adjacency = torch.zeros(17, 17)
    adjacency[items, users + 2 + 12] = adjacency[users + 2 + 12, items] = 1
    scale = adjacency.sum(1).clamp(min=1).rsqrt()
    start = torch.cat([model.items.ids.weight, model.user_ids.weight]).detach()
    hops = sum(torch.linalg.matrix_power(scale[:, None] * adjacency * scale, hop) @ start for hop in range(4))
    expected = torch.nn.functional.normalize(hops).numpy()

    model.propagate()
    np.testing.assert_allclose(trained(model, [[2, 3]] * 3, [2, 3, 4], 1), expected[14:], atol=1e-5)
    np.testing.assert_allclose(served(model, [each * 2 for each in histories], [2, 3, 4]), expected[14:], atol=1e-5)
    np.testing.assert_allclose(item_vectors(model), expected[:12], atol=1e-5)


def test_grown_towers_answer_as_before_for_old_items():
    before, after = towers("decay"), towers("decay", items=20)
    load_grown(after, before.state_dict())
    np.testing.assert_array_equal(served(after, [[2, 9]], [2]), served(before, [[2, 9]], [2]))
