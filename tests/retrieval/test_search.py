import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from recall_spark.config.settings import Index
from recall_spark.errors import RecallError
from recall_spark.retrieval.annoy_index import AnnoySearch
from recall_spark.retrieval.exact import ExactSearch, MostPopular
from recall_spark.retrieval.metrics import ranking_metrics
from recall_spark.tables.vocabulary import PADDING
from tests.support import ragged, unit_vectors

item = st.integers(2, 29)
ELIGIBLE = (np.arange(30) >= 2) & (np.arange(30) % 7 != 0)


@given(
    st.lists(st.tuples(st.lists(item, min_size=10, max_size=10, unique=True), st.lists(item, min_size=1)), min_size=1)
)
def test_metrics_agree_with_trec_eval(users):
    ours = ranking_metrics(
        np.array([ranked for ranked, _ in users]), ragged([targets for _, targets in users]), (3, 10)
    )
    judged = {str(user): dict.fromkeys(map(str, targets), 1) for user, (_, targets) in enumerate(users)}
    for k in (3, 10):
        names = {
            "hit": f"success_{k}",
            "recall": f"recall_{k}",
            "precision": f"P_{k}",
            "ndcg": f"ndcg_cut_{k}",
            "mrr": "recip_rank",
        }
        lists = {
            str(user): {str(i): -float(rank) for rank, i in enumerate(ranked[:k])}
            for user, (ranked, _) in enumerate(users)
        }
        theirs = pytrec_eval.RelevanceEvaluator(judged, set(names.values())).evaluate(lists)
        for name, measure in names.items():
            assert ours[f"{name}_at_{k}"] == pytest.approx([theirs[str(user)][measure] for user in range(len(users))])


@given(st.lists(st.lists(item, max_size=40), min_size=1, max_size=4), st.integers(1, 35))
def test_every_search_gives_k_distinct_eligible_unseen_items_or_all_there_are(seen, k):
    vectors, queries, counts = unit_vectors(30), unit_vectors(len(seen), seed=1), np.arange(30) * 11 % 30
    annoy = AnnoySearch.build(vectors, ELIGIBLE, trees=4, seed=0)
    annoy.search_k = 1
    exact = ExactSearch(vectors, ELIGIBLE).search(queries, k, ragged(seen))
    popular = MostPopular(counts, ELIGIBLE).search(len(seen), k, ragged(seen))
    approximate = annoy.search(queries, k, ragged(seen))
    for row, query in enumerate(queries):
        allowed = set(np.flatnonzero(ELIGIBLE)) - set(seen[row])
        for ranking, scores in ((exact, vectors @ query), (popular, counts)):
            assert ranking.items[row].tolist() == (sorted(allowed, key=lambda i: -scores[i]) + [PADDING] * k)[:k]
        found = approximate.items[row][approximate.items[row] != PADDING]
        assert set(found) <= allowed
        assert len(set(found)) == len(found) == min(k, len(allowed))
        assert approximate.scores[row, : len(found)] == pytest.approx(vectors[found] @ query, abs=1e-4)


def tuned(settings):
    vectors, queries, eligible = unit_vectors(5_000, 32), unit_vectors(200, 32, seed=1), np.arange(5_000) >= 2
    annoy, exact = AnnoySearch.build(vectors, eligible, settings.trees, seed=0), ExactSearch(vectors, eligible)
    annoy.tune(queries, None, exact.search(queries, 50, None), settings)
    return annoy, exact


def test_the_tuned_index_reaches_its_recall_on_other_queries():
    annoy, exact = tuned(Index())
    queries = unit_vectors(200, 32, seed=2)
    found, wanted = annoy.search(queries, 50, None).items, exact.search(queries, 50, None).items
    assert (found[:, :, None] == wanted[:, None]).any(2).mean() >= 0.95


def test_an_index_that_cannot_reach_its_recall_is_refused():
    with pytest.raises(RecallError, match="nothing is published"):
        tuned(Index(max_search_k=100))


@given(st.integers(0, 99), st.integers(1, 40), st.sampled_from([30, 3_000]))
def test_interests_merge_to_the_ranking_by_best_score(seed, k, items):
    vectors, interests = unit_vectors(items, seed=seed), unit_vectors(6, seed=seed + 1).reshape(2, 3, -1)
    eligible, seen = (np.arange(items) >= 2) & (np.arange(items) % 7 != 0), [[3, 4, 7], []]
    found = ExactSearch(vectors, eligible).search(interests, k, ragged(seen))
    for row, scores in enumerate((interests @ vectors.T).max(1)):
        expected = [item for item in np.argsort(-scores) if eligible[item] and item not in seen[row]][:k]
        assert found.items[row].tolist() == expected + [PADDING] * (k - len(expected))
        np.testing.assert_allclose(found.scores[row, : len(expected)], scores[expected], atol=1e-6)


def test_annoy_merges_interests_as_exact_search_does():
    vectors, interests = unit_vectors(30), unit_vectors(6, seed=1).reshape(2, 3, -1)
    search = AnnoySearch.build(vectors, ELIGIBLE, trees=2, seed=0)
    search.search_k = 100
    found, exact = (each.search(interests, 5, ragged([[3], []])) for each in (search, ExactSearch(vectors, ELIGIBLE)))
    np.testing.assert_array_equal(found.items, exact.items)
