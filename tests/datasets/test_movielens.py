import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from recall_spark.cli.main import main


@pytest.fixture
def mirror(tmp_path):
    with zipfile.ZipFile(tmp_path / "ml-100k.zip", "w") as archive:
        archive.writestr("ml-100k/u.data", "generated")
    (tmp_path / "ml-1m.zip").write_bytes((tmp_path / "ml-100k.zip").read_bytes()[:40])
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_unpacks_the_data_set(mirror, tmp_path):
    assert main(["download", "ml-100k", "--into", str(tmp_path / "data"), "--mirror", mirror]) == 0
    assert (tmp_path / "data/ml-100k/u.data").read_text() == "generated"


@pytest.mark.parametrize("name", ["ml-1m", "ml-20m"], ids=["cut short", "absent"])
def test_a_failed_download_leaves_nothing(mirror, tmp_path, capsys, name):
    assert main(["download", name, "--into", str(tmp_path / "data"), "--mirror", mirror]) == 1
    assert "error: cannot fetch" in capsys.readouterr().err
    assert list((tmp_path / "data").iterdir()) == []
