import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from recall_spark.sampling.distributions import DISTRIBUTIONS, probabilities
from recall_spark.sampling.draws import Urn, draw_excluding, mix
from recall_spark.tables.ragged import Membership
from recall_spark.tables.vocabulary import PADDING
from tests.support import ragged

counts = st.lists(st.integers(1, 10_000), min_size=2, max_size=40).map(np.array)


def q_of(name, values):
    return probabilities(name, np.array(values), np.zeros(len(values), bool))


def draw(q, own, draws):
    urn, keys = Urn(q), mix(np.arange(draws), 1)
    return draw_excluding(lambda _, at: urn.draw(at), keys, np.zeros(draws, int), Membership(ragged([own])))


def test_formulas():
    assert q_of("uniform", [0, 16, 1]).tolist() == [0, 0.5, 0.5]
    assert q_of("word2vec", [0, 16, 1]) == pytest.approx([0, 8 / 9, 1 / 9])
    assert q_of("log", [0, 3, 1]) == pytest.approx([0, 2 / 3, 1 / 3], abs=1e-6)
    assert q_of("ralm", [1, 9, 5]) == pytest.approx(np.log([4 / 3, 2, 3 / 2]) / np.log(4))


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@given(counts)
def test_q_never_falls_as_the_count_rises(name, values):
    q = q_of(name, values)
    assert q.sum() == pytest.approx(1)
    assert (q[:, None] >= q)[values[:, None] > values].all()


@given(counts)
def test_ralm_depends_on_rank_alone(values):
    assert q_of("ralm", values).tolist() == q_of("ralm", values**2).tolist()


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_draws_follow_the_distribution_without_the_users_own_items(name):
    q = q_of(name, [0, 0, 500, 90, 40, 40, 7, 3, 1])
    observed = np.bincount(draw(q, [3, 6], 50_000), minlength=len(q))
    others = [2, 4, 5, 7, 8]
    assert observed[others].sum() == 50_000
    assert chisquare(observed[others], 50_000 * q[others] / q[others].sum()).pvalue > 0.001


def test_a_user_who_has_every_item_gets_padding():
    assert set(draw(q_of("uniform", [0, 0, 1, 1]), [2, 3], 10)) == {PADDING}
