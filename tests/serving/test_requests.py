import json

import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException

from recall_spark.cli.listing import listing
from recall_spark.errors import RecallError
from recall_spark.publishing.pyfunc import PyfuncRecommender, _load_pyfunc
from recall_spark.retrieval.recommender import Recommender
from tests.serving.models import write_model

MIXED = [
    {"user_id": "007"},
    {"history": ["i5", "never seen", "i6"], "exclude": ["i7", "i8"]},
    {"user_id": "stranger", "exclude": ["i38"]},
    {"similar_to": "i5"},
    {"user_id": "7", "available": ["i9", "i10", "i11", "i11", "i39", "never seen"]},
    {"user_id": "gone", "available": ["i3", "i20", "i4"], "exclude": ["i4"]},
    {"similar_to": "never seen"},
    {"user_id": "7", "available": []},
]


@pytest.fixture(scope="module", params=[("decay", "annoy"), ("multi-interest", "exact")], ids="-".join)
def recommender(request, tmp_path_factory):
    encoder, search = request.param
    return Recommender(*write_model(tmp_path_factory.mktemp("model"), encoder, search=search))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return PyfuncRecommender(Recommender(*write_model(tmp_path_factory.mktemp("model"))))


def test_a_mixed_batch_answers_each_request_as_if_it_came_alone(recommender):
    answer = recommender.answer(MIXED)
    lists = [answer.item_id[answer.request == number].tolist() for number in range(len(MIXED))]
    assert lists == [recommender.answer([request]).item_id.tolist() for request in MIXED]
    sources = answer.groupby("request").source.first().tolist()
    assert sources == ["model", "model", "popular", "similar", "model", "popular", "popular"]
    assert lists[2] == ["i37", "i36", "i35", "i34", "i33"]
    assert (set(lists[4]), lists[5], lists[7]) == ({"i10", "i11"}, ["i20", "i3"], [])
    assert answer.user_id[answer.request == 1].tolist() == [None] * 5


def test_lists_take_items_out_and_leave_the_order_and_scores_of_the_rest(recommender):
    everything = recommender.recommend(["007"], [None], k=100)
    ranked = everything.item_id.tolist()
    assert set(ranked) == {f"i{item}" for item in range(5, 39)}
    assert recommender.recommend(["007"], [None], exclude=ranked[:3]).item_id.tolist() == ranked[3:8]
    limited = recommender.recommend(["007"], [None], available=ranked[::2], exclude=ranked[:1])
    assert limited.item_id.tolist() == ranked[2:12:2]
    assert limited.score.tolist() == pytest.approx(everything.score[2:12:2].tolist(), abs=1e-5)


def test_similar_items_are_the_nearest_by_cosine_and_never_the_item_itself(tmp_path):
    recommender = Recommender(*write_model(tmp_path, allow_repeats=True, search="annoy"))
    vectors = recommender.retriever.item_vectors
    nearest = [f"i{item}" for item in np.argsort(-vectors @ vectors[5]) if item not in (0, 1, 5, 39)]
    assert recommender.similar(["i5"]).item_id.tolist() == nearest[:5]
    assert recommender.similar(["i5"], available=["i5", "i6"]).item_id.tolist() == ["i6"]
    assert "i5" in recommender.recommend([None], [["i5"]], k=40).item_id.tolist()


def test_requests_come_in_any_usual_shape_and_ids_keep_every_digit(model):
    shapes = [
        {"user_id": 7},
        {"user_id": np.array("7"), "exclude": []},
        {"user_id": ["7"], "history": [None]},
        [{"user_id": "7"}],
        pd.DataFrame({"user_id": [7.0]}),
    ]
    assert len({tuple(model.predict(shape, {"k": 3}).item_id) for shape in shapes}) == 1
    assert not model.predict({"user_id": "007"}).item_id.equals(model.predict({"user_id": "7"}).item_id)
    answer = model.predict(pd.DataFrame({"user_id": [2**53 + 1], "history": [np.nan]}))
    assert (set(answer.user_id), set(answer.source)) == ({"9007199254740993"}, {"model"})
    assert set(model.predict({"history": [["i2"], ["i3", "i4"]]}).request) == {0, 1}


@pytest.mark.parametrize(
    ("given", "k", "message"),
    [
        ({}, 5, "needs a user_id"),
        ({"user_id": "7", "exlude": ["i2"]}, 5, "'exlude' is not a field"),
        ({"history": "i2"}, 5, "history must be a list"),
        ([{"history": [["i2"]]}], 5, "is not a usable id"),
        ({"user_id": 2.0**60}, 5, "send ids as strings"),
        ({"user_id": True}, 5, "is not a usable id"),
        ({"user_id": "7", "similar_to": "i2"}, 5, "an item alone"),
        ({"user_id": ["7", "8"], "history": [["i2"]]}, 5, "one value for every request"),
        (["7"], 5, "a request is an object"),
        ("7", 5, "send a request"),
        ([], 5, "from 1 to 100,000 requests"),
        ({"user_id": ["7"] * 100_001}, 5, "from 1 to 100,000 requests"),
        ({"user_id": ["7"] * 1_001}, 10_000, "at most 10,000,000 rows"),
        ({"history": ["i2"] * 100_001}, 5, "at most 100,000 ids"),
        ([{"history": ["i2"] * 100_000}] * 101, 5, "at most 10,000,000 ids"),
        ({"user_id": "7"}, 0, "k must be from 1 to 10,000"),
    ],
)
def test_a_malformed_or_oversized_request_is_a_400_that_names_the_fault(model, given, k, message):
    with pytest.raises(MlflowException, match=message) as refusal:
        model.predict(given, {"k": k})
    assert refusal.value.get_http_status_code() == 400


@pytest.mark.parametrize("manifest", ["model.json", "index.json"])
def test_a_bundle_of_a_newer_format_is_refused_as_it_loads(manifest, tmp_path):
    model, users = write_model(tmp_path)
    users.rename(model / "users")
    (model / manifest).write_text(json.dumps(json.loads((model / manifest).read_text()) | {"format": 99}))
    with pytest.raises(RecallError, match=r"format 99.*upgrade recall-spark"):
        _load_pyfunc(str(model))


def test_titles_cannot_command_the_terminal():
    text = listing([{"rank": 1, "score": 0.5, "item_id": "a\x9b", "title": "\x1b[2JCafé\n\u202e茶"}])
    assert text.splitlines()[1:] == [r"   1   0.500  a\x9b  \x1b[2JCafé\n\u202e茶"]
