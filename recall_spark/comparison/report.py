"""A comparison as a Markdown table and as one self-contained page."""

from markupsafe import Markup

from recall_spark.comparison.standings import DECIDING, Standing
from recall_spark.reporting.charts import Axis, bar_chart, line_chart
from recall_spark.reporting.pages import render
from recall_spark.reporting.popularity import Popularity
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
        "The four distributions over popularity rank": Popularity(catalogue).distributions_chart(),
    }
    return render(
        "comparison/page.html",
        header=HEADER,
        rows=table_rows(standings),
        conclusion=conclusion(standings),
        best=standings[0],
        method=method,
        charts=charts,
    )


def _bars(standings: list[Standing], series: dict[str, str]) -> Markup:
    bars = {
        label: [(each.metrics[name].mean or 0, each.metrics[name].margin) for each in standings]
        for label, name in series.items()
    }
    return bar_chart([standing.name for standing in standings], bars, "Hit@100")


def _curves(standings: list[Standing]) -> Markup:
    curves = {standing.name: standing.curve for standing in standings}
    return line_chart(curves, Axis("seconds of training"), Axis("validation Hit@100"), height=360)
