"""The loaded model's time for one request, against the user tower and Annoy with nothing around them.

python -m benchmarks.serving MODEL_URI
"""

import argparse
import json
import time
from itertools import islice

import mlflow.pyfunc
import numpy as np
import torch
from annoy import AnnoyIndex

from recall_spark.retrieval.annoy_index import INDEX, METRIC
from recall_spark.tables.manifests import IndexCard
from recall_spark.tables.streaming import stream_users
from recall_spark.tables.vocabulary import PADDING


def measure_serving(model_uri, requests=2_000) -> dict:
    """Times in ms. The two take turns on the same known users, so that a busy spell slows both."""
    began = time.perf_counter()
    model = mlflow.pyfunc.load_model(model_uri)
    load_seconds = time.perf_counter() - began
    retriever = model.get_raw_model().retriever
    rows = (row for batch in stream_users(retriever.folder / "users") for row in batch.to_pylist() if row["items"])
    users = list(islice(rows, requests))

    def served(user):
        return lambda: model.predict({"user_id": user["user_id"]})

    first = _milliseconds(served(users[0]))
    bare = _bare(retriever)
    times = {"served": [], "bare": []}
    # Half a round apart, or the second would find the first's part of the index in the CPU's cache.
    for one, other in zip(users, users[len(users) // 2 :] + users[: len(users) // 2], strict=True):
        times["served"].append(_milliseconds(served(one)))
        times["bare"].append(_milliseconds(bare(other)))
    figures = {f"{name}_p{rank}_ms": float(np.percentile(times[name], rank)) for name in times for rank in (50, 99)}
    return figures | {
        "p99_ratio": figures["served_p99_ms"] / figures["bare_p99_ms"],
        "first_request_ms": first,
        "load_seconds": load_seconds,
        "search": "annoy" if "annoy" in vars(retriever) else "exact",
        "items": int(retriever.eligible.sum()),
        "requests": len(users),
    }


def _bare(retriever):
    """For a user, a call with its tensors made beforehand. It asks for as many items as filtering needs."""
    towers, card, search_k = retriever.model, retriever.card, IndexCard.read(retriever.folder).search_k
    dimension = card.architecture.model.dimension
    index = AnnoyIndex(dimension, METRIC)
    index.load(str(retriever.folder / INDEX), prefault=True)

    def prepare(user):
        items, places = torch.tensor([[PADDING, *user["items"][-towers.reach :]]]).unique(return_inverse=True)
        inputs = places[:, 1:], torch.tensor([user["user"]]), torch.tensor([user["profile"]]), torch.tensor([[True]])
        depth = card.recommend.k + (0 if card.recommend.allow_repeats else len(user["items"]))

        def call():
            with torch.no_grad():
                vectors = towers.user_vectors(towers.embed_items(items), *inputs)
            for vector in vectors.reshape(-1, dimension).tolist():
                index.get_nns_by_vector(vector, depth, search_k, include_distances=True)

        return call

    return prepare


def _milliseconds(call):
    began = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - began)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_uri")
    print(json.dumps(measure_serving(parser.parse_args().model_uri), indent=1))
