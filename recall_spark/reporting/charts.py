"""Line and bar charts as inline SVG. Importing a plotting library would take longer than the whole report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from recall_spark.reporting.pages import render

WIDTH, TOP, RIGHT, AXIS = 600, 10, 560, 40
BAR, GAP, LETTER = 15, 10, 7
# Okabe and Ito's, which people with any colour vision can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#1c2128")
MOST_DOTS = 40

Points = Iterable[tuple[float, float]]


class Axis(NamedTuple):
    label: str
    is_log: bool = False
    whole: bool = False
    """Ticks fall on whole numbers only."""

    def holds(self, value: float) -> bool:
        return math.isfinite(value) and (value > 0 or not self.is_log)


class Scale:
    """Maps values to pixels, between round numbers that enclose them."""

    def __init__(self, axis: Axis, values: Sequence[float], start: float, end: float) -> None:
        self._axis, self._start, self._end = axis, start, end
        low, high = (self._warp(bound(values, default=1)) for bound in (min, max))
        span = high - low or abs(high) or 1
        power = 10.0 ** math.floor(math.log10(span / 6))
        step = next(power * times for times in (1, 2, 5, 10, 20) if span / (power * times) <= 6)
        step = max(step, 1) if axis.is_log or axis.whole else step
        first = math.floor(low / step)
        self._marks = [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]

    def __call__(self, value: float) -> float:
        share = (self._warp(value) - self._marks[0]) / (self._marks[-1] - self._marks[0])
        return round(self._start + share * (self._end - self._start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = (10.0**mark if self._axis.is_log else mark for mark in self._marks)
        return [(self(value), f"{value:,.8g}") for value in values]

    def _warp(self, value: float) -> float:
        return math.log10(value) if self._axis.is_log else value


def line_chart(series: Mapping[str, Points], x: Axis, y: Axis, height: int = 250) -> Markup:
    """Points that an axis cannot hold, such as a zero on a logarithmic one, are left out."""
    kept = {name: [(a, b) for a, b in points if x.holds(a) and y.holds(b)] for name, points in series.items()}
    kept = {name: points for name, points in kept.items() if points}
    everything, left = [point for points in kept.values() for point in points], 84
    across = Scale(x, [a for a, _ in everything], left, RIGHT)
    up = Scale(y, [b for _, b in everything], height - AXIS, TOP)
    lines = {name: [(across(a), up(b)) for a, b in points] for name, points in kept.items()}
    return _draw(kept, left, height, x.label, y.label, x_ticks=across.ticks, y_ticks=up.ticks, lines=lines, bars=[])


def bar_chart(
    labels: Sequence[str], series: Mapping[str, Sequence[tuple[float, float]]], unit: str, digits: int = 3
) -> Markup:
    """For each label, a bar of each series. A bar is a value and the margin of its interval."""
    left, pitch = min(WIDTH // 2, 24 + LETTER * max(map(len, labels))), BAR * len(series) + GAP
    ends = [value + margin for values in series.values() for value, margin in values]
    across = Scale(Axis(unit), [0, *ends], left, RIGHT)
    bars = [
        {
            "series": name,
            "y": TOP + row * pitch + GAP / 2 + (number + 0.5) * BAR,
            "low": across(max(value - margin, 0)),
            "end": across(value),
            "high": across(value + margin),
            "text": f"{value:,.{digits}f}",
        }
        for number, (name, values) in enumerate(series.items())
        for row, (value, margin) in enumerate(values)
    ]
    names = [(TOP + (row + 0.5) * pitch, label) for row, label in enumerate(labels)]
    height = TOP + pitch * len(labels) + AXIS
    return _draw(series, left, height, unit, "", x_ticks=across.ticks, y_ticks=names, lines={}, bars=bars)


def _draw(series: Iterable[str], left: int, height: int, x_label: str, y_label: str, **marks: Any) -> Markup:
    # Beyond the palette, the golden angle keeps neighbours' hues apart.
    colours = {
        name: COLOURS[number] if number < len(COLOURS) else f"hsl({number * 137.5 % 360:.0f} 55% 50%)"
        for number, name in enumerate(series)
    }
    frame = {"width": WIDTH, "height": height, "left": left, "right": RIGHT, "top": TOP, "bottom": height - AXIS}
    style = {"colours": colours, "thickness": BAR, "dotted": MOST_DOTS}
    return Markup(render("reporting/chart.html", x_label=x_label, y_label=y_label, **frame, **style, **marks))
