"""One pyfunc model with the towers, vocabularies, index and users' histories, and the code that reads them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec
from upath import UPath

import recall_spark
from recall_spark.storage import children, copy
from recall_spark.tables.layout import ITEM2VEC, WARMER
from recall_spark.tables.manifests import ModelCard
from recall_spark.tables.streaming import stream_users, write_batches

SERVING_PACKAGES = (
    "annoy",
    "mlflow-skinny",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "safetensors",
    "torch",
    "universal-pathlib",
)


@contextmanager
def build_bundle(model: UPath, users: UPath) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        bundle, placeholder = Path(scratch, "bundle"), Path(scratch, "model")
        placeholder.mkdir()
        # No input schema: MLflow's would refuse 7 for the id "7", and a history without a user.
        signature = ModelSignature(params=ParamSchema([ParamSpec("k", "long", ModelCard.read(model).recommend.k)]))
        warnings.filterwarnings("ignore", ".*input example was not provided")
        mlflow.pyfunc.save_model(
            str(bundle),
            loader_module="recall_spark.publishing.pyfunc",
            data_path=str(placeholder),
            # Whole: loading puts it first on sys.path, where a part would hide the rest of an installed package.
            code_paths=[str(Path(recall_spark.__file__).parent)],
            signature=signature,
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in SERVING_PACKAGES],
        )
        data = bundle / "data" / placeholder.name
        for file in children(model):
            if file.is_file() and not file.name.startswith(".") and file.name not in (ITEM2VEC, WARMER):
                copy(file, data / file.name)
        (data / "users").mkdir()
        write_batches(stream_users(users), data / "users" / "users.parquet")
        yield bundle
