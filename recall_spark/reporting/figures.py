"""A run's metrics as rows for a person, for the report and the command line alike."""

from collections.abc import Mapping
from typing import NamedTuple

COLUMNS = {"Hit@10": "hit_at_10", "Hit@100": "hit_at_100", "NDCG@10": "ndcg_at_10", "Coverage@100": "coverage_at_100"}
ROWS = {
    "model": "",
    "  by Annoy": "annoy_",
    "  seen items kept": "unfiltered_",
    "  seen items filtered": "filtered_",
    "most popular": "popular_",
}
GROUPS = ("new_items", "cold_items", "warm_items", "hot_items", "short_histories", "long_histories")


class Group(NamedTuple):
    name: str
    share: float
    hit: float
    popular_hit: float


def metric_rows(metrics: Mapping[str, float]) -> dict[str, list[float | None]]:
    """The values of COLUMNS for each of ROWS that was measured."""
    return {
        label: [metrics.get(prefix + name) for name in COLUMNS.values()]
        for label, prefix in ROWS.items()
        if prefix + "hit_at_10" in metrics
    }


def breakdown(metrics: Mapping[str, float], k: int) -> list[Group]:
    """Hit@k within each group that has test events."""
    return [
        Group(group.replace("_", " "), metrics[f"{group}_share"], metrics[hit], metrics[f"popular_{hit}"])
        for group in GROUPS
        if (hit := f"{group}_hit_at_{k}") in metrics
    ]
