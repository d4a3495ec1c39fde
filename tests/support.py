import socket
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from recall_spark.cluster.session import spark_session
from recall_spark.config.loading import load_settings, override, parse_settings
from recall_spark.prepare.dataset import write_dataset
from recall_spark.prepare.recipe import derive_recipe
from recall_spark.reading.inputs import find_inputs, read_inputs
from recall_spark.storage import locate
from recall_spark.tables.catalogue import Catalogue, read_folder
from recall_spark.tables.layout import DatasetFolder
from recall_spark.tables.manifests import Dataset
from recall_spark.tables.ragged import Ragged

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent


def settings_for(output, events, *overrides):
    return override(parse_settings({"output": str(output), "events": {"path": str(events)}}), *overrides)


def recipe_for(config, data, *overrides):
    return derive_recipe(load_settings(config, overrides), Dataset.read(data.root))


def read(spark, settings):
    with spark_session(settings):
        return read_inputs(spark, settings, find_inputs(settings), locate(settings.output) / "rejected")


def prepare_dataset(spark, settings, folder):
    data, inputs = DatasetFolder(locate(str(folder))), read(spark, settings)
    write_dataset(spark, inputs, settings, None, data)
    inputs.release()
    return data


def users_by_number(data):
    return {row["user"]: row for row in read_folder(data.users).to_pylist()}


def items_by_id(data):
    return {row["item_id"]: row for row in Catalogue.read(data.root).table.to_pylist()}


def ragged(lists):
    return Ragged.from_arrow(pa.array(lists, pa.list_(pa.int32())))


def unit_vectors(rows, width=16, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(rows, width)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def write_csv(path, rows, header="user_id,item_id,timestamp"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n", encoding="utf-8")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
