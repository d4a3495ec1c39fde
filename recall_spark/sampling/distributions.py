"""The popularity distributions. Tables, training and logQ all take their formulas from here."""

from collections.abc import Callable

import numpy as np

from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.layout import COUNTS, IMPRESSIONS
from recall_spark.tables.manifests import Segment


def _ralm(counts: np.ndarray) -> np.ndarray:
    rank = np.empty(len(counts))
    rank[np.argsort(-counts, kind="stable")] = np.arange(len(counts))
    return np.log1p(1 / (rank + 1))  # ln(r + 2) - ln(r + 1), without the cancellation


DISTRIBUTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "uniform": np.ones_like,
    "word2vec": lambda counts: counts**0.75,
    "log": lambda counts: np.log1p(counts) + 1e-6,
    "ralm": _ralm,
}


def probabilities(name: str, counts: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """The chance of drawing each item. It is zero for one that was neither clicked nor listed."""
    known = listed | (counts > 0)
    weights = np.zeros(len(counts))
    weights[known] = DISTRIBUTIONS[name](counts[known].astype(np.float64))
    return weights / weights.sum()


def segment_probabilities(name: str, catalogue: Catalogue, segment: Segment) -> np.ndarray:
    """A distribution that knows of no event later than the segment being trained on."""
    if name == "exposure-random":
        shown = catalogue.column(IMPRESSIONS[segment])
        return shown / shown.sum() if shown.any() else segment_probabilities("uniform", catalogue, segment)
    return probabilities(name, catalogue.column(COUNTS[segment]), catalogue.column("listed"))
