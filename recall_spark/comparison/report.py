"""A comparison as a Markdown table and as one self-contained page."""

import io
from importlib.resources import files

import numpy as np
from jinja2 import Environment
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recall_spark.comparison.standings import DECIDING, Standing
from recall_spark.sampling.distributions import DISTRIBUTIONS
from recall_spark.tables.catalogue import Catalogue

HEADER = (
    "Method / loss",
    "Validation NDCG@100",
    "Hit@10",
    "Hit@100",
    "Head Hit@100",
    "Tail Hit@100",
    "Coverage@100",
    "Seconds",
    "ms a step",
    "Verdict",
)
INTERVALS = (DECIDING, "hit_at_10", "hit_at_100", "head_hit_at_100", "tail_hit_at_100")


def table_rows(standings: list[Standing]) -> list[list[str]]:
    return [
        [
            standing.name,
            *(str(standing.metrics[name]) for name in INTERVALS),
            f"{standing.coverage_at_100:.2f}",
            f"{standing.seconds:.0f}",
            f"{standing.step_milliseconds:.0f}",
            "best" if standing is standings[0] else "tied" if standing.tied_with_best else "loses",
        ]
        for standing in standings
    ]


def markdown_table(standings: list[Standing]) -> str:
    rows = [list(HEADER), *table_rows(standings)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def conclusion(standings: list[Standing]) -> str:
    tied = [standing.name for standing in standings[1:] if standing.tied_with_best]
    rest = f"It is tied, within noise, with {', '.join(tied)}." if tied else "Its lead is beyond noise."
    return f"{standings[0].name} is best on the validation events. {rest}"


def html_page(standings: list[Standing], catalogue: Catalogue, method: str) -> str:
    charts = {
        "Hit@100 on the test events, with 95% intervals": _bars(standings, {"all targets": "hit_at_100"}),
        "Head against tail items": _bars(
            standings, {"the most clicked fifth": "head_hit_at_100", "the rest": "tail_hit_at_100"}
        ),
        "Quality against training time": _curves(standings),
        "The four distributions over popularity rank": _distributions(catalogue),
    }
    template = Environment(autoescape=True).from_string((files(__package__) / "page.html").read_text("utf-8"))
    return template.render(
        header=HEADER,
        rows=table_rows(standings),
        conclusion=conclusion(standings),
        best=standings[0],
        method=method,
        charts=charts,
    )


def _bars(standings: list[Standing], series: dict[str, str]) -> str:
    axes, thickness = _axes(height=max(2.5, 0.32 * len(standings) + 1)), 0.8 / len(series)
    for number, (label, name) in enumerate(series.items()):
        intervals = [standing.metrics[name] for standing in standings]
        positions = np.arange(len(standings)) + (number - (len(series) - 1) / 2) * thickness
        axes.barh(
            positions,
            [each.mean or 0 for each in intervals],
            thickness,
            xerr=[each.margin for each in intervals],
            label=label,
        )
    axes.set_yticks(range(len(standings)), [standing.name for standing in standings])
    axes.invert_yaxis()
    axes.set_xlabel("Hit@100")
    return _svg(axes)


def _curves(standings: list[Standing]) -> str:
    axes = _axes()
    for number, standing in enumerate(standings):
        axes.plot(
            *zip(*standing.curve, strict=True),
            "o-",
            markersize=3,
            color=colormaps["tab20"](number % 20),
            label=standing.name,
        )
    axes.set(xlabel="seconds of training", ylabel="validation Hit@100")
    return _svg(axes)


def _distributions(catalogue: Catalogue) -> str:
    axes, counts = _axes(), catalogue.column("count")
    by_rank = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    ranks = np.unique(np.geomspace(1, len(by_rank), 200).astype(int))
    for name in DISTRIBUTIONS:
        axes.loglog(ranks, catalogue.column(name)[by_rank[ranks - 1]], label=name)
    axes.set(xlabel="popularity rank", ylabel="chance of being drawn")
    return _svg(axes)


def _axes(height: float = 4.5) -> Axes:
    axes = Figure(figsize=(6.6, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Axes) -> str:
    figure, drawing = axes.get_figure(root=True), io.StringIO()
    assert figure
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return drawing.getvalue()[drawing.getvalue().index("<svg") :]
