"""The lease, manifests and stream on a local disk and on an S3 mock."""

import json
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from moto.server import ThreadedMotoServer

from recall_spark.config.settings import Index, Lock
from recall_spark.errors import RecallError
from recall_spark.nightly.lease import Lease
from recall_spark.nightly.retention import clear_run
from recall_spark.prepare.windows import ensure_windows
from recall_spark.publishing.bundle import build_bundle
from recall_spark.reading.inputs import find_inputs
from recall_spark.retrieval.annoy_index import AnnoySearch
from recall_spark.retrieval.recommender import Recommender
from recall_spark.retrieval.retriever import Retriever
from recall_spark.storage import children, copy, locate, write_atomically
from recall_spark.tables.layout import DatasetFolder, RunFolder, WindowsFolder
from recall_spark.training.loop import fit
from recall_spark.training.plan import Plan
from recall_spark.training.ranks import Ranks
from tests.support import free_port, recipe_for, settings_for

IMPATIENT = Lock(wait_minutes=0)


@pytest.fixture(scope="module")
def bucket():
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        root = locate("s3a://shop/")
        root.fs.mkdir("shop")
        yield root
    server.stop()


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return locate(str(tmp_path)) if request.param == "disk" else request.getfixturevalue("bucket") / uuid.uuid4().hex


def test_only_one_holds_the_lease_at_a_time(folder):
    holders = []

    def work(_):
        with Lease(folder, Lock()):
            holders.append(1)
            time.sleep(0.1)
            together = len(holders)
            holders.pop()
        return together

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [1] * 4
    assert children(folder) == []


def test_a_beating_claim_outlives_its_expiry_and_a_silent_one_does_not(folder):
    settings = Lock(wait_minutes=0.04, expiry_seconds=1)
    with Lease(folder, settings), pytest.raises(RecallError, match="another job"), Lease(folder, settings):
        pass
    write_atomically(folder / "far.claim", json.dumps({"host": "elsewhere", "process": 1}).encode())
    with Lease(folder, Lock(expiry_seconds=1)) as lease:
        assert lease.has_waited
        lease.claim.unlink()
        with pytest.raises(RecallError, match="taken over"):
            lease.confirm()


def test_a_killed_job_on_this_host_holds_nobody_up(tmp_path):
    script = (
        "import os, sys; from recall_spark.nightly.lease import Lease, Lock, UPath\n"
        "with Lease(UPath(sys.argv[1]), Lock()): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert len(list(tmp_path.iterdir())) == 1
    with Lease(locate(str(tmp_path)), IMPATIENT) as lease:
        assert not lease.has_waited


def test_pruning_spares_files_that_the_job_did_not_write(folder):
    for name in ("run.json", "model/weights.safetensors", "model/notes.txt", "recommendations/mine.parquet"):
        write_atomically(folder / name, b"{}")
    clear_run(folder)
    assert [path.rpartition("/")[2] for path in sorted(folder.fs.find(folder.path))] == ["notes.txt", "mine.parquet"]


def test_inputs_are_found_and_a_change_is_noticed(folder):
    def found(day):
        write_atomically(folder / "log/day=1/clicks.csv", f"user_id;item_id;timestamp\nu;i;{day}".encode())
        return find_inputs(settings_for("out", folder / "log"))["events"]

    assert [str(path) for path in found(1).paths] == [str(folder / "log/day=1/clicks.csv")]
    assert found(1).stamp != found(2).stamp


def test_training_indexing_and_bundling_work_on_s3(spark, shop, shop_data, bucket):
    recipe = recipe_for(shop, shop_data, "train.epochs=1", "train.final_epochs=1", "recommend.search=annoy")
    windows = ensure_windows(spark, recipe, shop_data).root.relative_to(shop_data.root)
    for file in shop_data.root.rglob("*"):
        if file.is_file() and ("windows" not in file.parts or str(windows) in str(file)):
            copy(file, bucket / "data" / str(file.relative_to(shop_data.root)))
    data, run = DatasetFolder(bucket / "data"), RunFolder(bucket / "run")
    training = fit(Plan.of(recipe, data, WindowsFolder(data.root / str(windows)), run), Ranks(), lambda _: None)
    assert training.curve[0].validation["hit_at_100"] > 0.35

    retriever = Retriever(run.model)
    search, queries = AnnoySearch.build(retriever.item_vectors, retriever.eligible, 16, 0), retriever.item_vectors[2:50]
    search.tune(queries, None, retriever.exact.search(queries, 10, None), Index()).write(run.model)
    search.write(run.model)
    remote = Recommender(run.model, data.users).recommend(["1"], [None])
    with build_bundle(run.model, data.users) as bundle:
        files = locate(str(bundle / "data/model"))
        assert len(remote) == 100
        assert remote.equals(Recommender(files, files / "users").recommend(["1"], [None]))
