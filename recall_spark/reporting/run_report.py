"""One run on one page."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest

from markupsafe import Markup
from upath import UPath

from recall_spark.reporting import figures
from recall_spark.reporting.charts import Axis, bar_chart, line_chart
from recall_spark.reporting.examples import example_rejects, example_users
from recall_spark.reporting.pages import render
from recall_spark.reporting.popularity import Popularity
from recall_spark.sampling.distributions import DISTRIBUTIONS
from recall_spark.tables.catalogue import Catalogue, read_table
from recall_spark.tables.layout import ITEMS, DatasetFolder, RunFolder
from recall_spark.tables.manifests import SEGMENTS, Dataset, Epoch, Evaluation, Prepared, Training, Trial

EPOCH = Axis("epoch", whole=True)
PHASES = {"train": "training events", "validation": "folding in validation events", "test": "folding in test events"}
BREAKDOWN_K = 100
# Half of a 95% interval, in standard errors.
Z = 1.96


@dataclass(frozen=True)
class Outcome:
    """How a run ended: what its folders do not hold."""

    title: str
    status: str
    reasons: list[str]
    seconds: Mapping[str, float]
    champion: Evaluation | None
    """That of the champion when the run began."""


def run_report(run: RunFolder, data: DatasetFolder, rejected: UPath, outcome: Outcome) -> str:
    dataset, prepared, evaluation = Dataset.read(data.root), Prepared.read(run.root), Evaluation.read(run.root)
    catalogue = Catalogue(read_table(data.root / ITEMS, ["item_id", "title", "count", *DISTRIBUTIONS]))
    popularity, metrics = Popularity(catalogue), evaluation.metrics
    draws = read_table(data.windows(prepared.windows).draws) if prepared.windows else None
    stages = {stage: took for stage, took in outcome.seconds.items() if stage != "total"}
    examples = {
        f"User {user.user_id}, with {user.events:,} events": [
            ("Latest clicks", "Recommended"),
            *zip_longest(user.latest, user.recommended, fillvalue=""),
        ]
        for user in example_users(data.users, run.recommendations, catalogue)
    }
    return render(
        "reporting/run.html",
        outcome=outcome,
        name=run.root.name,
        dataset=dataset,
        prepared=prepared,
        evaluation=evaluation,
        split=[
            ("", "Events", "Users with a target"),
            *((segment, f"{dataset.events[segment]:,}", f"{dataset.users[segment]:,}") for segment in SEGMENTS),
        ],
        rejects=example_rejects(rejected) if dataset.log.rejected else [],
        rejected_folder=str(rejected),
        metric_table=_metric_table(metrics, outcome.champion),
        hits=_hits_chart(metrics, outcome.champion),
        trial=_trial_table(evaluation.trial),
        breakdown=_breakdown_chart(metrics),
        breakdown_k=BREAKDOWN_K,
        head_share=popularity.head_share(0.2),
        clicks=popularity.clicks_chart(),
        distributions=popularity.distributions_chart(draws),
        stages=bar_chart(list(stages), {"seconds": [(took, 0) for took in stages.values()]}, "seconds", digits=1),
        examples=examples,
        **_learning_charts(Training.read(run.root).curve),
    )


def _metric_table(metrics: Mapping[str, float], champion: Evaluation | None) -> list[list[str]]:
    rows = figures.metric_rows(metrics)
    if champion:
        rows["champion, on its own night"] = figures.metric_rows(champion.metrics)["model"]
    return [
        ["", *figures.COLUMNS],
        *(
            [label.replace("  ", "\N{EM SPACE}"), *("" if value is None else f"{value:.4f}" for value in values)]
            for label, values in rows.items()
        ),
    ]


def _hits_chart(metrics: Mapping[str, float], champion: Evaluation | None) -> Markup:
    series = {"model": (metrics, ""), "most popular": (metrics, "popular_")}
    if champion:
        series["champion, on its own night"] = (champion.metrics, "")
    cutoffs = sorted(int(named[1]) for name in metrics if (named := re.fullmatch(r"hit_at_(\d+)", name)))
    cutoffs = [k for k in cutoffs if not champion or f"hit_at_{k}" in champion.metrics]
    bars = {label: [(own[f"{prefix}hit_at_{k}"], 0.0) for k in cutoffs] for label, (own, prefix) in series.items()}
    return bar_chart([f"Hit@{k}" for k in cutoffs], bars, "share of test users with a hit")


def _trial_table(trial: Trial) -> list[list[str]]:
    rows = [[f"Next-event Hit@{trial.k}", "The model's lead", "Users"]]
    for name, lead in {"most popular": trial.over_popular, "the champion": trial.over_champion}.items():
        if lead.users:
            rows.append([f"over {name}", f"{lead.mean:+.3f} ± {Z * lead.error:.3f}", f"{lead.users:,}"])
    return rows


def _breakdown_chart(metrics: Mapping[str, float]) -> Markup | None:
    groups = figures.breakdown(metrics, BREAKDOWN_K)
    series = {
        "model": [(group.hit, 0.0) for group in groups],
        "most popular": [(group.popular_hit, 0.0) for group in groups],
    }
    labels = [f"{group.name} ({group.share:.1%})" for group in groups]
    return bar_chart(labels, series, f"Hit@{BREAKDOWN_K}") if groups else None


def _learning_charts(curve: list[Epoch]) -> dict[str, Markup | None]:
    epochs = list(enumerate(curve, 1))
    losses = {
        label: [(number, epoch.loss) for number, epoch in epochs if epoch.segment == segment]
        for segment, label in PHASES.items()
    }
    validated = [(number, epoch.validation["hit_at_100"]) for number, epoch in epochs if epoch.validation]
    return {
        "losses": line_chart(losses, EPOCH, Axis("loss")) if curve else None,
        "validation": line_chart({"Hit@100": validated}, EPOCH, Axis("Hit@100")) if validated else None,
    }
