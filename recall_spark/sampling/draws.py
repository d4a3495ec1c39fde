"""Random draws that depend on a key alone, so that partitioning cannot change them."""

from collections.abc import Callable

import numpy as np

from recall_spark.tables.ragged import Membership
from recall_spark.tables.vocabulary import PADDING

REDRAWS = 16


def mix(keys: np.ndarray, salt: np.ndarray | int) -> np.ndarray:
    """New 64-bit keys from keys and a salt: the SplitMix64 finaliser."""
    salts = np.atleast_1d(salt).astype(np.uint64) + np.uint64(1)
    bits = keys.astype(np.uint64) + salts * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def unit_interval(keys: np.ndarray) -> np.ndarray:
    return (keys >> np.uint64(11)) * 2.0**-53


class Urn:
    """Draws items with replacement, by weight."""

    def __init__(self, weights: np.ndarray) -> None:
        self._cumulative = np.cumsum(weights, dtype=np.float64)
        self._cumulative /= self._cumulative[-1]
        # Where each of many equal slices of [0, 1) begins. A binary search of a large catalogue misses every cache.
        self._slices = 2 ** int(np.ceil(np.log2(2 * len(weights))))
        self._guide = self._search(np.arange(self._slices) / self._slices)

    def draw(self, chances: np.ndarray) -> np.ndarray:
        """One item for each number in [0, 1)."""
        items = self._guide[(chances * self._slices).astype(np.intp)]
        items += self._cumulative[items] <= chances
        is_further = self._cumulative[items] <= chances
        items[is_further] = self._search(chances[is_further])
        return items

    def _search(self, chances: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._cumulative, chances, side="right").astype(np.int32)


def draw_excluding(
    draw: Callable[[np.ndarray, np.ndarray], np.ndarray], keys: np.ndarray, owners: np.ndarray, own: Membership
) -> np.ndarray:
    """One item a key that is not among its owner's items, or PADDING where every redraw hit one.

    `draw` is given positions in `keys` and a number in [0, 1) for each.
    """
    items = np.full(len(keys), PADDING, np.int32)
    pending = np.arange(len(keys))
    for attempt in range(REDRAWS):
        drawn = draw(pending, unit_interval(mix(keys[pending], attempt)))
        accepted = ~own.contains(owners[pending], drawn)
        items[pending[accepted]] = drawn[accepted]
        pending = pending[~accepted]
    return items
