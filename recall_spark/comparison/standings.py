"""From users' scores under several seeds to a ranking with intervals and ties."""

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtrit

from recall_spark.comparison.contenders import Contender
from recall_spark.comparison.scores import Scores
from recall_spark.tables.manifests import Training

DECIDING = "validation_ndcg_at_100"


class Interval(BaseModel):
    mean: float | None
    margin: float = 0
    """Half of the 95% interval, over both users and seeds."""

    def __str__(self) -> str:
        return "n/a" if self.mean is None else f"{self.mean:.3f} ± {self.margin:.3f}"


class Standing(BaseModel):
    name: str
    overrides: list[str]
    metrics: dict[str, Interval]
    coverage_at_100: float
    seconds: float
    step_milliseconds: float
    curve: list[tuple[float, float]]
    """Seconds and validation Hit@100 after each epoch."""
    tied_with_best: bool


def rank(
    contenders: list[Contender], scores: list[list[Scores]], trainings: list[list[Training]], items: int
) -> list[Standing]:
    """Best first, by validation events alone. The inner lists run over seeds."""
    deciding = [np.stack([seed[DECIDING] for seed in seeds]) for seeds in scores]
    order = sorted(range(len(contenders)), key=lambda number: -np.nanmean(deciding[number]))
    return [
        Standing(
            name=contenders[number].name,
            overrides=list(contenders[number].overrides),
            metrics={
                name: interval(np.stack([seed[name] for seed in scores[number]]))
                for name in scores[number][0]
                if name != "items"
            },
            coverage_at_100=float(np.mean([len(np.unique(seed["items"])) for seed in scores[number]])) / items,
            seconds=float(np.mean([training.curve[-1].seconds for training in trainings[number]])),
            step_milliseconds=float(
                np.mean([1e3 * training.stepping_seconds / training.steps for training in trainings[number]])
            ),
            curve=_mean_curve(trainings[number]),
            tied_with_best=is_tied(deciding[order[0]], deciding[number]),
        )
        for number in order
    ]


def interval(values: np.ndarray) -> Interval:
    """Of [seeds, users] values."""
    values = values[:, ~np.isnan(values[0])]
    if not values.size:
        return Interval(mean=None)
    parts = [(_variance_of_mean(means), max(len(means) - 1, 1)) for means in (values.mean(0), values.mean(1))]
    variance = sum(part for part, _ in parts)
    # Welch's degrees of freedom: a variance that rests on a few seeds widens the interval.
    freedom = variance**2 / sum(part**2 / count for part, count in parts) if variance > 1e-18 else 1
    return Interval(mean=values.mean(), margin=stdtrit(freedom, 0.975) * variance**0.5)


def is_tied(best: np.ndarray, other: np.ndarray) -> bool:
    """Pairing by user removes what users share, so two intervals may overlap where the gap is real."""
    gap = interval(best - other)
    return gap.mean is None or gap.mean <= gap.margin


def _variance_of_mean(values: np.ndarray) -> float:
    return values.var(ddof=1) / len(values) if len(values) > 1 else 0


def _mean_curve(trainings: list[Training]) -> list[tuple[float, float]]:
    curves = (
        [(epoch.seconds, epoch.validation["hit_at_100"]) for epoch in each.curve if epoch.validation]
        for each in trainings
    )
    # Early stopping ends seeds at different epochs.
    return [tuple(np.mean(points, 0)) for points in zip(*curves, strict=False)]
