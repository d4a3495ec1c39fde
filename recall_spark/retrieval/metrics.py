"""Ranking metrics with binary relevance, one value a user."""

from collections.abc import Iterable

import numpy as np

from recall_spark.tables.ragged import Membership, Ragged


def ranking_metrics(items: np.ndarray, targets: Ragged, cutoffs: Iterable[int]) -> dict[str, np.ndarray]:
    """Score [users, k] recommended items against each user's targets, of which a repeat counts once."""
    relevant = Membership(targets)
    hits = relevant.contains(np.arange(len(items))[:, None], items)
    wanted = relevant.sizes
    discounts = 1 / np.log2(np.arange(items.shape[1]) + 2)
    metrics: dict[str, np.ndarray] = {}
    for k in cutoffs:
        top = hits[:, :k]
        found = top.sum(1)
        metrics |= {
            f"hit_at_{k}": (found > 0).astype(float),
            f"recall_at_{k}": found / wanted,
            f"precision_at_{k}": found / k,
            f"ndcg_at_{k}": top @ discounts[:k] / np.cumsum(discounts)[np.minimum(wanted, k) - 1],
            f"mrr_at_{k}": (found > 0) / (top.argmax(1) + 1),
        }
    return metrics
