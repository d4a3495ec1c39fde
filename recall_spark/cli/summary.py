"""A result as a few lines for a person."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from recall_spark.nightly.records import Result

COLUMNS = {"Hit@10": "hit_at_10", "Hit@100": "hit_at_100", "NDCG@10": "ndcg_at_10", "Coverage@100": "coverage_at_100"}
ROWS = {
    "model": "",
    "  by Annoy": "annoy_",
    "  seen items kept": "unfiltered_",
    "  seen items filtered": "filtered_",
    "most popular": "popular_",
}


def summarise(result: Result) -> str:
    facts = {
        "Input": ", ".join(f"{count:,} {name}" for name, count in result.counts.items()),
        "Seconds": ", ".join(f"{stage} {took:.0f}" for stage, took in result.seconds.items()),
    }
    if not result.metrics:
        facts |= {name.capitalize(): path for name, path in result.tables.items()}
    if result.recommendations:
        facts["Recommendations"] = result.recommendations
    if result.gate and result.tracking_uri:
        facts["Model"] = "\n".join(
            [f"{result.model_name} version {result.model_version}: {result.gate.status}", *result.gate.reasons]
        )
        is_server = result.tracking_uri.startswith("http")
        program = "mlflow" if shutil.which("mlflow") else os.path.relpath(Path(sys.executable).with_name("mlflow"))
        command = shlex.join(
            ["MLFLOW_DISABLE_TELEMETRY=true", program, "ui", "--backend-store-uri", result.tracking_uri]
        )
        facts["MLflow"] = result.tracking_uri if is_server else command
    lines = [f"{name:<17}" + text.replace("\n", "\n" + " " * 17) for name, text in facts.items()]
    return "\n".join(["", *_metric_table(result.metrics), *lines])


def _metric_table(metrics: dict[str, float]) -> list[str]:
    if not metrics:
        return []
    lines = [f"{'On test events':<22}" + "".join(f"{title:>14}" for title in COLUMNS)]
    for label, prefix in ROWS.items():
        if prefix + "hit_at_10" in metrics:
            cells = (f"{metrics[prefix + name]:14.4f}" for name in COLUMNS.values() if prefix + name in metrics)
            lines.append(f"{label:<22}" + "".join(cells))
    return [*lines, ""]
