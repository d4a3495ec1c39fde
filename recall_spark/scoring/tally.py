"""Running sums that partitions can add up."""

from dataclasses import dataclass, field

import numpy as np

from recall_spark.tables.manifests import Comparison
from recall_spark.tables.vocabulary import PADDING


@dataclass
class Tally:
    sums: dict[str, np.ndarray] = field(default_factory=dict)
    """For each metric: the users, the sum of their values and the sum of the squares."""
    items: dict[str, np.ndarray] = field(default_factory=dict)
    """For each coverage metric: the distinct items recommended."""

    def add_values(self, name: str, values: np.ndarray) -> None:
        self.sums[name] = self.sums.get(name, 0) + np.array([len(values), values.sum(), (values**2).sum()])

    def add_items(self, name: str, items: np.ndarray) -> None:
        self.items[name] = np.union1d(self.items.get(name, items[:0]), items[items != PADDING])

    def __add__(self, other: "Tally") -> "Tally":
        total = Tally(dict(self.sums), dict(self.items))
        for name, sums in other.sums.items():
            total.sums[name] = total.sums.get(name, 0) + sums
        for name, items in other.items.items():
            total.add_items(name, items)
        return total

    def comparison(self, name: str) -> Comparison:
        users, total, squares = self.sums.get(name, (0, 0, 0))
        mean = total / max(users, 1)
        variance = max(squares - users * mean**2, 0) / max(users - 1, 1)
        return Comparison(users=int(users), mean=mean, error=(variance / max(users, 1)) ** 0.5)
