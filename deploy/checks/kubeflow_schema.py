"""Validates nightly.yaml against the Spark Operator's API models. Needs kubeflow-spark-api and PyYAML."""

from pathlib import Path

import yaml
from kubeflow_spark_api.models import SparkV1beta2ScheduledSparkApplication

manifest = yaml.safe_load((Path(__file__).resolve().parents[1] / "kubernetes/nightly.yaml").read_text())
# The models drop a field that they do not know, so a misspelt one shows only in a round trip.
understood = SparkV1beta2ScheduledSparkApplication.from_dict(manifest).to_dict()
assert understood == manifest, f"the operator would read this instead:\n{yaml.safe_dump(understood)}"
print("The manifest passed.")
