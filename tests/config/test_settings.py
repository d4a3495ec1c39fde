import re
import subprocess
import sys

import pytest

from recall_spark.config.loading import known_keys, load_settings, public_settings
from recall_spark.errors import ConfigError, redact
from tests.support import ROOT, settings_for


def configured(*overrides):
    return settings_for("out", "clicks.csv", *overrides)


@pytest.mark.parametrize("path", sorted(ROOT.glob("conf/*.toml")), ids=lambda path: path.name)
def test_shipped_configurations_load(path):
    assert load_settings(str(path)).output == f"runs/{path.stem}"


def test_overrides_are_typed_by_their_key():
    settings = configured("train.workers=2", "output=2027", "evaluate.k=[1, 5]", "spark.driver.memory=8g")
    assert (settings.train.workers, settings.output, settings.evaluate.k) == (2, "2027", [1, 5])
    assert settings.spark == {"driver.memory": "8g"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.worker=2"], "did you mean train.workers"),
        (["train.workers=0"], "train.workers: Input should be greater than 0"),
        (["train.workers"], "key=value"),
        (["recommend.k=100000"], "recommend.k"),
        (["events.encoding=klingon"], "unknown encoding"),
        (["events.table=clicks"], "either path or table"),
        (["events.only.kind=[]"], "events.only.kind"),
        *(
            ([f"events.time_format={slip}"], "M the month")
            for slip in ("%d/%m/%Y", "dd/mm/yyyy", "DD/MM/YYYY", "d/M/yyyy hh:mm")
        ),
        (["events.lookback_days=7"], "--as-of"),
        (["negatives.method=magic"], "'magic' is not one of uniform"),
        (["negatives.method=exposed"], "set impressions.path"),
        (["negatives.method=same-group"], "set items.path"),
        (["negatives.method=in-batch", "loss.name=bpr"], "needs loss.name = softmax"),
        (["negatives.method=mixgcf", "model.encoder=decay"], "needs model.encoder = lightgcn"),
        (["negatives.method={irgan = 1, mixed = 1}"], "share no loss.name"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_setting(overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as caught:
        configured(*overrides)
    assert "\n" not in str(caught.value)


def test_a_hard_method_keeps_easy_negatives_unless_it_is_blended_by_hand():
    weights = configured("negatives.method=mined").negatives.weights
    assert weights["word2vec"] / weights["mined"] == pytest.approx(100)
    assert configured("negatives.method={mined = 3, log = 1}").negatives.weights == {"log": 0.25, "mined": 0.75}


def test_a_file_saved_on_windows_loads(tmp_path):
    (tmp_path / "shop.toml").write_bytes(b'\xef\xbb\xbfoutput = "out"\r\n[events]\r\npath = "clicks.csv"\r\n')
    assert load_settings(str(tmp_path / "shop.toml")) == configured()


def test_a_windows_path_in_double_quotes_is_explained(tmp_path):
    (tmp_path / "shop.toml").write_text(r'output = "C:\Users\ana"')
    with pytest.raises(ConfigError, match="single quotes"):
        load_settings(str(tmp_path / "shop.toml"))


@pytest.mark.parametrize(
    "uri",
    [
        "https://ana@shop.example:hun'hunter2@host/x",
        "https://hunter2@host",
        "mssql://host/?odbc_connect=PWD%3Dhunter2",
        "postgresql://ana:p@ss/hunter2@host/db",
        "https://host/x?a=1&token=hunter2",
    ],
)
def test_credentials_are_never_shown_or_stored(uri):
    settings = configured(f"mlflow.tracking_uri={uri}", "spark.hadoop.fs.s3a.secret.key=hunter2")
    assert "host" in redact(uri)
    assert "hunter2" not in redact(f"failed at {uri} today") + str(public_settings(settings))
    with pytest.raises(ConfigError, match="must not hold credentials") as caught:
        configured(f"output={uri}")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("uri", ["hdfs://host:8020/user/ana@shop.example/x", "abfss://container@account/x"])
def test_other_at_signs_are_no_credentials(uri):
    assert configured(f"output={uri}").output == uri


def test_every_setting_is_documented():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    # These repeat the keys of events and of items.
    keys = [key for key in known_keys() if not key.startswith(("impressions.", "users."))]
    assert [key for key in keys if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("arguments", [["--help"], ["run", str(ROOT / "conf/movielens-1m.toml"), "--set", "sede=1"]])
def test_help_and_configuration_errors_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "recall_spark", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    assert "recall_spark.cli" in imports
    assert not re.search(r"\| +(pyspark|torch|mlflow)\b", imports)
