"""Charts over the items' popularity rank."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from recall_spark.reporting.charts import Axis, Points, line_chart
from recall_spark.sampling.distributions import DISTRIBUTIONS
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.manifests import SEGMENTS

RANK = Axis("popularity rank", is_log=True)
BANDS = 120


class Popularity:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._counts = catalogue, catalogue.column("count")
        self._by_rank = np.argsort(-self._counts, kind="stable")[: np.count_nonzero(self._counts)]

    def head_share(self, share_of_items: float) -> float:
        """The share of the training clicks that the most clicked items have."""
        head = self._by_rank[: max(1, round(share_of_items * len(self._by_rank)))]
        return self._counts[head].sum() / self._counts.sum()

    def clicks_chart(self) -> Markup:
        return line_chart({"clicks": self._curve(self._counts)}, RANK, Axis("training clicks", is_log=True))

    def distributions_chart(self, draws: pa.Table | None = None) -> Markup:
        """The four formulas, and what a run's table really holds."""
        chances = {name: self._catalogue.column(name) for name in DISTRIBUTIONS}
        chances |= self._drawn(draws) if draws is not None else {}
        curves = {name: self._curve(values) for name, values in chances.items()}
        return line_chart(curves, RANK, Axis("chance of being drawn", is_log=True))

    def _drawn(self, draws: pa.Table) -> Mapping[str, np.ndarray]:
        # A warm night has no table of training events.
        present = draws["segment"].unique().to_pylist()
        first = next(segment for segment in SEGMENTS if segment in present)
        draws, shares = draws.filter((pc.field("segment") == first) & (pc.field("table") != "rows")), {}
        for name in sorted(draws["table"].unique().to_pylist()):
            own = draws.filter(pc.field("table") == name)
            counts = np.bincount(own["item"].to_numpy(), own["count"].to_numpy(), len(self._counts))
            shares[f"as drawn: {name}"] = counts / counts.sum()
        return shares

    def _curve(self, values: np.ndarray) -> Points:
        """Means over bands of ranks that widen towards the tail, so that any catalogue gives few points."""
        edges = np.unique(np.geomspace(1, len(self._by_rank) + 1, BANDS).round().astype(int))
        means = np.add.reduceat(values[self._by_rank], edges[:-1] - 1) / np.diff(edges)
        return zip(np.sqrt(edges[:-1] * (edges[1:] - 1.0)).tolist(), means.tolist(), strict=True)
