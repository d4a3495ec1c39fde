"""The end of a run: its model version, the gate's verdict, and the account given to the caller."""

import logging

from upath import UPath

from recall_spark.config.loading import public_settings
from recall_spark.errors import RecallError
from recall_spark.nightly.checks import is_backfill
from recall_spark.nightly.gate import judge
from recall_spark.nightly.job import Job
from recall_spark.nightly.records import Recommended, Result, Verdict
from recall_spark.nightly.retention import prune
from recall_spark.nightly.stages import recipe
from recall_spark.prepare.flat import flat_folder
from recall_spark.publishing.version import Version
from recall_spark.reporting.run_report import Outcome, run_report
from recall_spark.storage import write_atomically
from recall_spark.tables.layout import ITEMS, REPORT
from recall_spark.tables.manifests import Dataset, Evaluation, Prepared, Stage, Training

log = logging.getLogger(__name__)

STAGES: dict[str, type[Stage]] = {
    "prepare": Prepared,
    "train": Training,
    "evaluate": Evaluation,
    "recommend": Recommended,
}


def finished(job: Job) -> Result | None:
    """The stored answer, if this very request has run to its end."""
    version, result = job.registry.find(job.request.token), Result.find(job.run.root)
    if not version or not result:
        return None
    log.info("this input and these settings have been run before: nothing to do")
    is_champion, verdict = bool(job.served and job.served.version.number == version.number), result.gate
    if is_champion and not result.promoted:
        verdict = Verdict(status="promoted", reasons=["it has been made the champion by hand"])
    elif result.promoted and not is_champion:
        verdict = Verdict(status="superseded", reasons=["it is no longer the champion", _by_hand(version.number)])
    return result.model_copy(
        update={"repeated": True, "promoted": is_champion, "gate": verdict, "tables": account(job).tables}
    )


def publish(job: Job) -> Version:
    registry, token = job.registry, job.request.token
    if version := registry.find(token):
        return version
    job.lease.confirm()
    log.info("publish: registering the model in MLflow")
    run = registry.open_run(job.name, token)
    if not run.data.params:
        settings = public_settings(recipe(job))
        counts = Dataset.read(job.data.root).counts
        registry.log(
            run.info.run_id, settings, Evaluation.read(job.run.root).metrics | counts, Training.read(job.run.root).curve
        )
    return registry.register(run, job.name, token, job.run.model, job.data.users)


def promote(job: Job, version: Version) -> Verdict:
    """Move the alias and the published recommendations, if the gate lets the version pass."""
    champion, served = job.champion, job.served
    if served and served.version.number == version.number:
        return Verdict(status="promoted", reasons=["an earlier attempt passed the gate"])
    if is_backfill(job.settings, Dataset.read(job.data.root).log, champion):
        return Verdict(
            status="backfill", reasons=["the champion is from a later date, and stays", _by_hand(version.number)]
        )
    if job.request.parent != (champion.version.folder if champion else None):
        return Verdict(status="refused", reasons=["the champion has changed since this model was measured"])
    if job.purpose == "warm":
        verdict = Verdict(status="promoted", reasons=["items were added; the figures are those of the last training"])
    else:
        trial = Evaluation.read(job.run.root).trial
        verdict = judge(trial, champion.evaluation.trial if champion else None, job.settings.gate)
    if verdict.status == "promoted":
        job.lease.confirm()
        job.registry.crown(version, served.version if served else None)
        job.workspace.point_to(job.workspace.champion(version))
    return verdict


def conclude(job: Job, version: Version, verdict: Verdict) -> Result:
    registry = job.registry
    result = account(job, publish=job.lap()).model_copy(
        update={
            "tracking_uri": registry.uri,
            "model_name": registry.model,
            "model_uri": version.uri,
            "model_version": version.number,
            "promoted": verdict.status == "promoted",
            "gate": verdict,
            "report": str(job.run.root / REPORT),
        }
    )
    registry.log(version.run_id, {}, {f"{stage}_seconds": took for stage, took in result.seconds.items()}, [])
    page = _report(job, version, verdict, result.seconds)
    write_atomically(job.run.root / REPORT, page.encode())
    registry.attach(version.run_id, REPORT, page)
    registry.close_run(version.run_id, {"gate": verdict.status, "gate_reasons": "; ".join(verdict.reasons)})
    result.write(job.run.root)
    try:
        job.lease.confirm()
        prune(job.workspace, registry, job.settings.retention.runs, job.name)
    except (RecallError, OSError) as error:
        log.warning("old runs were not pruned, and the next run will try again: %s", error)
    return result


def account(job: Job, **more_seconds: float) -> Result:
    """What the finished stages have to show."""
    dataset, prepared, evaluation = (
        Dataset.read(job.data.root),
        Prepared.read(job.run.root),
        Evaluation.find(job.run.root),
    )
    seconds = {name: done.seconds for name, kind in STAGES.items() if (done := kind.find(job.run.root))} | more_seconds
    tables: dict[str, UPath] = {
        "items": job.data.root / ITEMS,
        "users": job.data.users,
        **({"windows": job.data.windows(prepared.windows).table} if prepared.windows else {}),
        **{str(layout): flat_folder(job.settings, job.data, layout) for layout in job.settings.export.layouts},
    }
    return Result(
        run=str(job.run.root),
        counts=dataset.counts,
        rejected_rows=dataset.log.rejected,
        tables={name: str(path) for name, path in tables.items()},
        warm_start=prepared.warm_start,
        seconds={name: round(took, 2) for name, took in (seconds | {"total": sum(seconds.values())}).items()},
        metrics=evaluation.metrics if evaluation else {},
        recommendations=str(job.run.recommendations) if "recommend" in seconds else None,
    )


def _report(job: Job, version: Version, verdict: Verdict, seconds: dict[str, float]) -> str:
    # Not job.champion, which is this very run where an earlier attempt promoted it.
    parent = job.request.parent
    champion = Evaluation.find(job.workspace.run(parent).root) if parent else None
    outcome = Outcome(f"{version.model}, version {version.number}", verdict.status, verdict.reasons, seconds, champion)
    return run_report(job.run, job.data, job.workspace.rejected / "events", outcome)


def _by_hand(number: int) -> str:
    return f"to serve this version, run: recall-spark rollback CONFIG --to {number}"
