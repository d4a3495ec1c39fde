"""The groups of items and of users that every evaluation reports apart."""

from typing import NamedTuple

import numpy as np

HOT_QUANTILE = 0.9


class Groups(NamedTuple):
    cold_events: int
    typical_history: float

    def of_items(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """Masks over the catalogue, by the clicks that the model trained on."""
        is_cold = counts < self.cold_events
        is_hot = ~is_cold & (counts >= np.quantile(counts[counts > 0], HOT_QUANTILE))
        return {
            "new_items": counts == 0,
            "cold_items": is_cold & (counts > 0),
            "warm_items": ~is_cold & ~is_hot,
            "hot_items": is_hot,
        }

    def of_users(self, lengths: np.ndarray) -> dict[str, np.ndarray]:
        return {"short_histories": lengths < self.typical_history, "long_histories": lengths >= self.typical_history}
