import json

import numpy as np
import pandas as pd
import pytest

from recall_spark.config.methods import SEQUENCE_ENCODERS
from recall_spark.exporting.export import export_model
from recall_spark.retrieval.recommender import Recommender
from recall_spark.retrieval.towers import Queries
from recall_spark.storage import locate
from tests.serving.models import write_model
from tests.support import ragged


@pytest.mark.parametrize("encoder", SEQUENCE_ENCODERS)
def test_exported_vectors_and_the_onnx_tower_give_what_pytorch_serves(encoder, tmp_path):
    model, users = write_model(tmp_path, encoder, plain=encoder == "mean")
    export_model(model, users, locate(str(tmp_path / "out")))
    recommender = Recommender(model, users)
    items, people = (pd.read_parquet(tmp_path / f"out/{name}_vectors.parquet") for name in ("item", "user"))
    interests = 4 if encoder == "multi-interest" else 1
    assert people.user_id.tolist() == np.repeat(["007", "7", "9007199254740993"], interests).tolist()
    assert ("interest" in people) == (interests > 1)

    items["score"] = (np.stack(items.vector) @ np.stack(people.vector[people.user_id == "7"]).T).max(1)
    nearest, served = (
        items.query("eligible and item_id != 'i9'").nlargest(5, "score"),
        recommender.recommend([7], [None]),
    )
    assert nearest.item_id.tolist() == served.item_id.tolist()
    assert nearest.score.tolist() == pytest.approx(served.score.tolist(), abs=1e-5)

    import onnxruntime  # After the export, which turns its telemetry off.

    session = onnxruntime.InferenceSession(tmp_path / "out/user_tower.onnx")
    unknown = json.loads(session.get_modelmeta().custom_metadata_map["unknown_profile"])
    for batch, length in [(1, 1), (2, 4), (7, 30)]:
        random = np.random.default_rng(batch)
        histories = ragged([random.integers(2, 40, random.integers(1, length + 1)) for _ in range(batch)])
        queries = Queries(histories, random.integers(1, 6, batch), np.tile(np.array(unknown, int), (batch, 1)))
        inputs = {"history": histories.last(length).astype(int), "user": queries.users, "profile": queries.profiles}
        np.testing.assert_allclose(session.run(None, inputs)[0], recommender.retriever.user_vectors(queries), atol=1e-5)


def test_lightgcn_exports_its_vectors_and_says_that_it_has_no_tower(tmp_path, caplog):
    model, users = write_model(tmp_path, "lightgcn")
    (model / "item2vec.parquet").write_bytes(b"as it is")
    files = export_model(model, users, locate(str(tmp_path / "out")))
    assert [file.name for file in files] == ["item_vectors.parquet", "user_vectors.parquet", "item2vec.parquet"]
    assert files[-1].read_bytes() == b"as it is"
    assert "LightGCN has no user tower" in caplog.text
