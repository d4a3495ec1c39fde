import math

import pytest
import torch

from recall_spark.config.settings import Loss
from recall_spark.models.losses import RankingLoss
from recall_spark.sampling.scene import Contrast

NAMES = ["bce", "bpr", "hinge", "softmax"]


def loss(name, positive, negatives, masked=None, log_expected=None, temperature=0.5, **more):
    masked = torch.zeros_like(negatives, dtype=torch.bool) if masked is None else masked
    return RankingLoss(Loss(name=name, temperature=temperature, **more))(
        Contrast(positive, negatives, masked, log_expected)
    )


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_values():
    positive, negatives = torch.tensor([0.5]), torch.tensor([[0.0, 0.5]])
    expected = {
        "bce": math.log(1 + 1 / math.e) + math.log(2) + math.log(1 + math.e),
        "bpr": (math.log(1 + 1 / math.e) + math.log(2)) / 2,
        "hinge": 0.1,
        "softmax": math.log(2 * math.e + 1) - 1,
    }
    assert {name: loss(name, positive, negatives).item() for name in NAMES} == pytest.approx(expected)


def test_softmax_with_one_negative_is_bpr():
    positive, negatives = torch.randn(9), torch.randn(9, 1)
    torch.testing.assert_close(loss("softmax", positive, negatives), loss("bpr", positive, negatives))


@pytest.mark.parametrize("temperature", [0.5, 0.005])
def test_softmax_over_every_other_item_is_cross_entropy_in_value_and_gradient(temperature):
    scores, targets = torch.randn(5, 7, requires_grad=True), torch.arange(5)
    ours = loss("softmax", scores[targets, targets], scores, torch.eye(5, 7).bool(), temperature=temperature)
    full = torch.nn.functional.cross_entropy(scores / temperature, targets, reduction="none")
    torch.testing.assert_close(ours, full)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), scores)[0] for each in (ours, full)))


@pytest.mark.parametrize("name", NAMES)
def test_masked_negatives_get_no_gradient_and_a_fully_masked_row_is_finite(name):
    negatives = torch.rand(2, 3, requires_grad=True)
    masked = torch.tensor([[False, True, False], [True, True, True]])
    values = loss(name, torch.zeros(2), negatives, masked)
    values.sum().backward()
    assert ((negatives.grad == 0) == masked).all()
    assert values[1].item() == pytest.approx(math.log(2) if name == "bce" else 0)


@pytest.mark.parametrize("log_q", [True, False])
def test_in_batch_training_recovers_popularity_only_with_log_q(log_q):
    frequencies = 1 / torch.arange(1.0, 9)
    frequencies /= frequencies.sum()
    scores = torch.zeros(8, requires_grad=True)
    optimiser = torch.optim.SGD([scores], 0.5)
    for _ in range(500):
        targets = torch.multinomial(frequencies, 256, replacement=True)
        expected = (256 * frequencies[targets]).log()
        masked = targets[:, None] == targets
        optimiser.zero_grad()
        loss(
            "softmax", scores[targets], scores[targets].expand(256, -1), masked, expected, 1, log_q=log_q
        ).mean().backward()
        optimiser.step()
    error = (scores - frequencies.log()).detach()
    assert (error.max() - error.min() < 0.3) == log_q
