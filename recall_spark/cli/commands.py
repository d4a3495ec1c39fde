"""What each command does."""

import os
import re
import shlex
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from recall_spark.errors import ConfigError

if TYPE_CHECKING:
    from recall_spark.config.settings import Settings

REFUSED = 3


class Reply(NamedTuple):
    data: dict[str, Any]
    text: str
    exit_code: int = 0


def init(options: Namespace) -> Reply:
    from recall_spark.reading.suggest import suggest_configuration

    text = suggest_configuration(options.file)
    name = re.sub(r"[^\w -]", "", Path(options.file).name.partition(".")[0]) or "recall"
    target = Path(options.into or f"{name}.toml")
    try:
        with target.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"cannot create {target}: {error.strerror}. Name another file with --into") from error
    next_step = shlex.join(["recall-spark", "run", str(target)])
    return Reply({"configuration": str(target)}, f"Wrote {target}. Check its comments, then: {next_step}")


def run_stages(options: Namespace) -> Reply:
    return _run(options.command, settings_from(options))


def demo(options: Namespace) -> Reply:
    from recall_spark.config.loading import load_settings
    from recall_spark.datasets.generated import write_demo

    return _run("run", load_settings(str(write_demo(Path(options.folder))), options.set))


def compare(options: Namespace) -> Reply:
    settings = settings_from(options)
    from recall_spark.comparison import compare, report

    compared = compare.compare(settings, options.methods, options.losses, options.seeds)
    standings = compared.standings
    adopt = "\n".join(f"    {line}" for line in standings[0].overrides)
    parts = [
        report.markdown_table(standings),
        f"{report.conclusion(standings)} To adopt it, set:",
        adopt,
        f"Charts: {compared.page}",
    ]
    return Reply(compared.model_dump(mode="json"), "\n\n".join(parts))


def doctor(options: Namespace) -> Reply:
    settings = settings_from(options)
    from recall_spark.nightly.doctor import diagnose

    findings = list(diagnose(settings))
    lines = [f"{'ok  ' if found.ok else 'FAIL'}  {found.check}: {found.detail}" for found in findings]
    is_well = all(found.ok for found in findings)
    return Reply({"ok": is_well, "checks": [found._asdict() for found in findings]}, "\n".join(lines), int(not is_well))


def rollback(options: Namespace) -> Reply:
    settings = settings_from(options)
    from recall_spark.nightly.rollback import roll_back

    current = roll_back(settings, options.to)
    text = f"Version {current.model_version} is the champion. Its recommendations: {current.recommendations}"
    return Reply(current.model_dump(mode="json"), text)


def download(options: Namespace) -> Reply:
    from recall_spark.datasets.movielens import GROUPLENS, download_movielens

    folder = download_movielens(options.name, Path(options.into), options.mirror or GROUPLENS)
    return Reply({"folder": str(folder)}, f"{folder} is ready. GroupLens's terms of use are in its README.")


def _run(command: str, settings: "Settings") -> Reply:
    from recall_spark import pipeline
    from recall_spark.cli.summary import summarise

    result = getattr(pipeline, command)(settings)
    # A dated run is a scheduler's, which reads only the exit code. An undated one is somebody's experiment.
    is_refused = settings.as_of and result.gate and result.gate.status == "refused"
    return Reply(result.model_dump(mode="json", exclude={"format"}), summarise(result), REFUSED if is_refused else 0)


def settings_from(options: Namespace, **defaults: Any) -> "Settings":
    from recall_spark.config.loading import load_settings

    overrides = [*options.set, *([f"as_of={options.as_of}"] if options.as_of else [])]
    return load_settings(_shipped_file(options.config), overrides, **options.default_settings | defaults)


def _shipped_file(path: str) -> str:
    """In client mode, spark-submit leaves a file given with --files where it was."""
    if "PYSPARK_GATEWAY_PORT" not in os.environ or "://" in path or os.path.exists(path):
        return path
    from recall_spark.cluster.session import shipped_files

    return shipped_files().get(path, path)
