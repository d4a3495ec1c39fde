"""For each model-aware method, the property that circulating wrong versions break."""

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from recall_spark.sampling.advir import worst_shift
from recall_spark.sampling.dns import best_of, within_band
from recall_spark.sampling.irgan import policy_loss
from recall_spark.sampling.mcns import walk
from recall_spark.sampling.mixgcf import mix_hops
from recall_spark.sampling.srns import merit, outranking


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def follows(draws, expected):
    observed = np.bincount(draws.flatten(), minlength=len(expected))
    expected = np.array(expected, float)
    assert not observed[expected == 0].any()
    return chisquare(observed[expected > 0], expected[expected > 0] / expected.sum() * observed.sum()).pvalue > 0.001


def test_dns_picks_each_rank_as_often_as_the_best_of_m():
    scores = torch.tensor([9.0, 6, 5, 4, 3, 2, 1]).expand(30_000, -1)
    eligible, m = 6, 3
    expected = [((eligible - rank + 1) ** m - (eligible - rank) ** m) for rank in range(1, 7)]
    assert follows(best_of(scores, scores == 9, m, picks=2), [0, *expected])


def test_dns_band_is_uniform_over_its_ranks():
    scores = -torch.arange(50.0).expand(5_000, -1)
    assert follows(within_band(scores, scores > 0, (0.1, 0.2), 2), [0] * 5 + [1] * 5 + [0] * 40)


def test_srns_prefers_the_high_score_and_then_the_unsteady_one():
    now = outranking(torch.tensor([[0.1, 0.7, 0.7]]), torch.tensor([0.5]), temperature=0.1)
    past = [torch.tensor([[0.5, 0.8, value]]) for value in (0.6, 1.0)]
    assert merit(now, past, 0).argmax() == 1
    assert merit(now, past, 5).argmax() == 2
    assert merit(now, past, 5)[0, 2] - now[0, 2] == pytest.approx(5 * 0.2)


def test_irgan_gradient_is_that_of_the_expected_reward_and_spares_the_discriminator():
    generator, discriminator = torch.randn(5, requires_grad=True), torch.randn(5, requires_grad=True)
    (exact,) = torch.autograd.grad(-(generator.softmax(0) * (2 * discriminator.sigmoid() - 1)).sum(), generator)
    policy_loss(generator.expand(20_000, -1), discriminator.expand(20_000, -1), 16).mean().backward()
    assert torch.allclose(generator.grad, exact, atol=2e-3)
    assert exact.abs().max() > 0.02
    assert discriminator.grad is None


def test_advir_shift_has_length_epsilon_and_raises_the_loss():
    table = torch.randn(4, 8, requires_grad=True)

    def loss(rows):
        return torch.nn.functional.softplus(rows[0] @ rows[2] - rows[0] @ rows[1])

    embedded = table * 1
    shift = worst_shift(loss(embedded), embedded, 0.01)
    assert shift.norm(dim=1).tolist() == pytest.approx([0.01, 0.01, 0.01, 0], abs=1e-7)
    assert loss(embedded + shift) > loss(embedded)
    assert table.grad is None


def test_mcns_chain_converges_to_its_target_with_lopsided_neighbours():
    log_weights = torch.tensor([0, 0, 1.0, -1.0, 0.5, 0.0, 1.5])
    neighbours = torch.tensor([[0, 0, 0], [0, 0, 0], [3, 0, 0], [2, 4, 5], [3, 0, 0], [0, 0, 0], [3, 5, 0]])
    states = walk(lambda items: log_weights[items], torch.arange(2, 7), neighbours, (15_000, 2), steps=80)
    assert follows(states, [0, 0, *log_weights[2:].exp()])


def test_mixgcf_hop_mixing_beats_every_candidate_and_a_full_share_gives_the_positive():
    users, positives, hops = torch.randn(6, 8), torch.randn(6, 4, 8), torch.randn(20, 4, 8)
    places, masked = torch.randint(20, (6, 5)), torch.zeros(6, 5, dtype=torch.bool)
    mixed = mix_hops(users, positives, hops, places, masked, torch.zeros(6, 4, 1))
    candidates = torch.einsum("tchd,td->tc", hops[places], users)
    synthetic = torch.einsum("thd,td->t", mixed, users)
    assert (synthetic >= candidates.amax(1) - 1e-5).all()
    assert (synthetic > candidates.amax(1) + 0.1).any()
    assert torch.allclose(mix_hops(users, positives, hops, places, masked, torch.ones(6, 4, 1)), positives)
