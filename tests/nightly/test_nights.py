"""One shop's first weeks, night by night. The tests run in order, and each builds on the last."""

import json
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

from recall_spark import pipeline
from recall_spark.cli.main import main
from recall_spark.config.loading import load_settings
from recall_spark.datasets.generated import Shop
from recall_spark.errors import ConfigError, InputError
from recall_spark.nightly.rollback import roll_back
from recall_spark.publishing.registry import Registry
from recall_spark.storage import locate
from recall_spark.tables.manifests import Evaluation, Training

SHOP = Shop(users=500, items=600, events_per_user=25)
FIRST, SECOND, THIRD = "2024-02-01", "2024-02-05", "2024-02-09"
RETIRED = 1


class Nights:
    def __init__(self, folder):
        self.folder, self.output, self.results = folder, folder / "out put", {}
        self.config = folder / "shop.toml"
        self.config.write_text(
            f'output = "{self.output}"\n[events]\npath = "{folder}/log.parquet"\n'
            f'[items]\npath = "{folder}/items.parquet"\n[train]\nepochs = 4\n[retention]\nruns = 2\n'
        )
        self.write()

    def write(self, clicks=None, items=None):
        pq.write_table(clicks or SHOP.clicks(), self.folder / "log.parquet")
        pq.write_table(items or SHOP.item_table(), self.folder / "items.parquet")

    def settings(self, date, *overrides):
        return load_settings(str(self.config), [f"as_of={date}", *overrides])

    def run(self, date, *overrides):
        return pipeline.run(self.settings(date, *overrides))

    @property
    def client(self):
        return MlflowClient(self.results[FIRST].tracking_uri)

    @property
    def versions(self):
        return sorted(int(version.version) for version in self.client.search_model_versions())

    @property
    def champion(self):
        """The alias, which the pointer and the link must agree with."""
        current = json.loads((self.output / "current.json").read_text())
        assert int(self.client.get_model_version_by_alias("out-put", "champion").version) == current["model_version"]
        assert str((self.output / "recommendations").resolve()) == current["recommendations"]
        return current["model_version"]


def before(date):
    return pc.field("timestamp") < int(datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp())


def numbers(result, table, key):
    rows = pq.read_table(result.tables[table])
    return dict(zip(rows[f"{key}_id"].to_pylist(), rows[key].to_pylist(), strict=True))


@pytest.fixture(scope="module")
def nights(spark, tmp_path_factory):
    nights = Nights(tmp_path_factory.mktemp("nights"))
    nights.results[FIRST] = nights.run(FIRST)
    return nights


def test_the_first_night_uses_earlier_events_only_and_is_published(nights):
    result = nights.results[FIRST]
    assert result.counts["events"] == len(SHOP.clicks().filter(before(FIRST)))
    assert (result.promoted, result.warm_start, nights.champion) == (True, False, 1)
    assert pq.read_table(result.recommendations).schema.field("item_id").type == pa.int64()


def test_a_repeat_registers_nothing_even_if_later_events_have_changed(nights):
    assert nights.run(FIRST).repeated
    nights.write(SHOP.clicks().filter(before(SECOND)))
    again = nights.run(FIRST)
    assert (again.repeated, again.model_version, nights.versions) == (True, 1, [1])


def test_broken_input_stops_before_training(nights):
    clicks = SHOP.clicks()
    shuffled = np.random.default_rng(0).permutation(SHOP.items)[clicks["item_id"].to_numpy()]
    for broken, message in [
        (clicks.filter(~before(THIRD)), "is empty"),
        (clicks.filter(before("2024-01-25")), "is stale"),
        (clicks.slice(0, len(clicks) // 4), "has shrunk"),
        (clicks.set_column(1, "item_id", pa.array(shuffled)), "contradicts"),
    ]:
        nights.write(broken)
        with pytest.raises(InputError, match=message):
            nights.run(SECOND)
    assert (nights.versions, nights.champion) == ([1], 1)


def test_the_next_night_starts_warm_with_stable_ids_and_survives_a_crash(nights, monkeypatch):
    nights.write(items=SHOP.item_table().filter(pc.field("item_id") != RETIRED))
    with monkeypatch.context() as patch:
        patch.setattr(Registry, "crown", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            nights.run(SECOND)
    assert nights.champion == 1
    first, second = nights.results[FIRST], nights.run(SECOND)
    nights.results[SECOND] = second
    assert (second.warm_start, second.promoted, nights.versions, nights.champion) == (True, True, [1, 2], 2)
    for table, key in (("users", "user"), ("items", "item")):
        assert numbers(first, table, key).items() <= numbers(second, table, key).items()
    assert len(numbers(second, "users", "user")) > len(numbers(first, "users", "user"))
    assert RETIRED in pq.read_table(first.recommendations)["item_id"].to_pylist()
    assert RETIRED not in pq.read_table(second.recommendations)["item_id"].to_pylist()
    cold, warm = (Training.read(locate(result.run)) for result in (first, second))
    assert warm.steps < cold.steps
    assert warm.curve[0].loss < cold.curve[0].loss - 0.5


def test_the_champion_is_scored_only_on_events_that_it_never_met(nights):
    dataset = json.loads((locate(nights.results[SECOND].tables["items"]).parent / "dataset.json").read_text())
    assert dataset["cutoffs"]["validation"] > pc.max(SHOP.clicks().filter(before(FIRST))["timestamp"]).as_py()
    assert Evaluation.read(locate(nights.results[SECOND].run)).trial.over_champion.users > 50


def test_other_settings_on_the_same_events_start_cold_and_a_worse_model_is_refused(nights, capsys):
    untrained = [
        "train.learning_rate=1e-9",
        "train.embedding_learning_rate=1e-9",
        "train.epochs=1",
        "model.dimension=2",
    ]
    code = main(["run", str(nights.config), "--as-of", SECOND, "--json", *(f"--set={each}" for each in untrained)])
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert (code, result["promoted"], result["warm_start"], result["model_version"]) == (3, False, False, 3)
    assert "against the champion" in result["gate"]["reasons"][0]
    assert "starting cold" in printed.err
    assert nights.champion == 2


def test_a_changed_architecture_starts_cold_and_says_so(nights, caplog):
    caplog.set_level("INFO", "recall_spark")
    assert not pipeline.prepare(nights.settings(THIRD, "model.dimension=32")).warm_start
    assert "architecture" in caplog.text


def test_mining_uses_an_earlier_model_only_if_it_never_met_the_held_out_events(nights, caplog):
    caplog.set_level("INFO", "recall_spark")
    mining = ("negatives.method=mined", "negatives.mined.model=models:/out-put/2")
    with pytest.raises(ConfigError, match="may have trained on"):
        pipeline.prepare(nights.settings(SECOND, *mining))
    for model in ("models:/out-put/2", "champion"):
        result = pipeline.prepare(nights.settings(THIRD, *mining, f"negatives.mined.model={model}"))
        assert "negatives_mined" in pq.read_table(result.tables["windows"]).column_names
    assert "first pass" not in caplog.text


def test_a_backfill_leaves_the_champion_and_retention_keeps_its_predecessor(nights):
    result = nights.run("2024-01-20")
    assert (result.gate.status, result.warm_start, nights.champion) == ("backfill", False, 2)
    assert Evaluation.read(locate(result.run)).trial.over_champion.users == 0
    assert nights.versions == [1, 2, 4]
    assert len(list((nights.output / "runs").iterdir())) == len(list((nights.output / "prepared").iterdir())) == 4


def test_rolling_back_moves_the_alias_and_the_recommendations_and_a_repeat_does_not_undo_it(nights):
    assert roll_back(nights.settings(SECOND)).recommendations == nights.results[FIRST].recommendations
    again = nights.run(SECOND)
    assert (again.repeated, again.promoted, again.gate.status, nights.champion) == (True, False, "superseded", 1)
    assert roll_back(nights.settings(SECOND), to=2).model_version == nights.champion == 2


def test_another_registry_cannot_touch_this_outputs_champion(nights):
    with pytest.raises(ConfigError, match="is not under 'other'"):
        nights.run(SECOND, "mlflow.model=other")
    assert nights.champion == 2
