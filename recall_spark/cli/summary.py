"""A result as a few lines for a person."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from recall_spark.nightly.records import Result
from recall_spark.reporting.figures import COLUMNS, breakdown, metric_rows


def summarise(result: Result) -> str:
    facts = {
        "Input": ", ".join(f"{count:,} {name}" for name, count in result.counts.items()),
        "Seconds": ", ".join(f"{stage} {took:.0f}" for stage, took in result.seconds.items()),
    }
    if not result.metrics:
        facts |= {name.capitalize(): path for name, path in result.tables.items()}
    if result.recommendations:
        facts["Recommendations"] = result.recommendations
    if result.report:
        facts["Report"] = result.report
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
    for label, values in metric_rows(metrics).items():
        lines.append(f"{label:<22}" + "".join(f"{value:14.4f}" for value in values if value is not None))
    if groups := breakdown(metrics, 100):
        lines += ["", f"{'Hit@100 by group':<22}{'model':>14}{'most popular':>14}{'share':>14}"]
        lines += [f"{each.name:<22}{each.hit:14.4f}{each.popular_hit:14.4f}{each.share:14.1%}" for each in groups]
    return [*lines, ""]
