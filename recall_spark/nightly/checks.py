"""Stops a run whose input looks broken, before any training."""

import logging
from datetime import UTC, datetime

from recall_spark.config.settings import SECONDS_PER_DAY, Settings
from recall_spark.errors import InputError
from recall_spark.nightly.workspace import Champion
from recall_spark.reading.inputs import COMPACT_DATES
from recall_spark.tables.manifests import Dataset, LogSummary

log = logging.getLogger(__name__)


def is_backfill(settings: Settings, summary: LogSummary, champion: Champion | None) -> bool:
    """Whether the run's date lies before the champion's. Without a date, the latest event stands for it."""
    if champion is None:
        return False
    if settings.as_of and champion.request.as_of:
        return settings.as_of < champion.request.as_of
    # One event dated far ahead must not keep a champion for ever.
    champions_end = min(champion.dataset.log.last_time, champion.request.created.timestamp())
    return (settings.period[1] or summary.last_time) < champions_end


def check_log(settings: Settings, summary: LogSummary, champion: Champion | None) -> None:
    checks, end = settings.checks, settings.period[1]
    if not checks.enabled:
        return
    age_days = (end - summary.last_time) / SECONDS_PER_DAY if end else 0
    if age_days > checks.max_age_days:
        problem = f"the input is stale: its latest event is {age_days:,.1f} days before {settings.as_of}"
        problem += f". {COMPACT_DATES}" if summary.last_time < 1e8 else ""
        # Somebody who tries the job today on an old export has no champion to protect.
        if champion or settings.as_of != datetime.now(UTC).date():
            raise _stop(problem, f"checks.max_age_days = {checks.max_age_days:g}")
        log.warning("%s; from the next run on, this stops the job", problem)
    if champion and not is_backfill(settings, summary, champion):
        before = champion.dataset.log.events
        if summary.events < checks.min_size_ratio * before:
            problem = f"the input has shrunk to {summary.events:,} events, from the champion's {before:,}"
            raise _stop(problem, f"checks.min_size_ratio = {checks.min_size_ratio:g}")


def check_past(settings: Settings, dataset: Dataset) -> None:
    """Scrambled ids can be learnt as well as true ones, so no measure of the new model would catch them."""
    checks = settings.checks
    if checks.enabled and dataset.agreement is not None and dataset.agreement < checks.min_agreement:
        problem = (
            f"the input contradicts the champion's: only {dataset.agreement:.0%} of returning users have "
            "the same past, so user or item ids have changed their meaning"
        )
        raise _stop(problem, f"checks.min_agreement = {checks.min_agreement:g}")


def _stop(problem: str, limit: str) -> InputError:
    return InputError(f"{problem} ({limit}). If that is intended, run once with --set checks.enabled=false")
