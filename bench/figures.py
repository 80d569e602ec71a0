"""What the comparison finds, and how that is printed and drawn."""

import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from matplotlib.figure import Figure

SCALES = {"ms": 1e3, "MiB": 2**-20, "% of a core": 100, "messages": 1}


@dataclass
class Series:
    name: str
    values: list[float]
    """In seconds, bytes, cores or messages."""

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def quartiles(self) -> list[float]:
        return statistics.quantiles(self.values, method="inclusive") if self.values[1:] else 3 * self.values

    def text(self, unit: str) -> str:
        low, median, high = (rounded(SCALES[unit] * each) for each in self.quartiles())
        return f"{median} {unit}" + (f" ({low} to {high})" if self.values[1:] else "")


@dataclass
class Row:
    work: str
    ours: Series
    other: Series
    reading: Literal["as fast", "as much"] = "as much"
    target: float | None = None
    unit: str = "ms"

    @property
    def ratio(self) -> float:
        share = self.ours.median / self.other.median
        return 1 / share if self.reading == "as fast" else share

    @property
    def is_short(self) -> bool:
        if self.target is None:
            return False
        return self.ratio < self.target if self.reading == "as fast" else self.ratio > self.target

    def result(self) -> str:
        return f"{self.ratio:.2f} times {self.reading if self.unit != 'ms' or self.reading == 'as fast' else 'as long'}"

    def line(self) -> str:
        bound = "at least" if self.reading == "as fast" else "at most"
        target = "" if self.target is None else f"{bound} {self.target:g}{': SHORT' if self.is_short else ''}"
        cells = [
            self.work,
            self.ours.text(self.unit),
            self.other.name,
            self.other.text(self.unit),
            self.result(),
            target,
        ]
        return f"| {' | '.join(cells)} |"


HEADING = "| work | fedring | against | its figure | result | target |\n|---|---|---|---|---|---|"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def draw(rows: list[Row], file: Path) -> bool:
    """The times that have a target, each beside what it is held against. False if there are none."""
    rows = [row for row in rows if row.unit == "ms" and row.target is not None]
    if not rows:
        return False
    figure = Figure(figsize=(10, 0.6 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        for shift, series, colour, label in [
            (-0.2, row.ours, "#c0392b" if row.is_short else "#1f6fb2", f"fedring: {row.result()}"),
            (0.2, row.other, "#aab2ba", row.other.name),
        ]:
            low, median, high = (1e3 * each for each in series.quartiles())
            axes.barh(place + shift, median, 0.38, color=colour, xerr=[[median - low], [high - median]])
            axes.text(1.08 * high, place + shift, label, va="center", size=8)
    axes.set_yticks(range(len(rows)), [row.work for row in rows], size=9)
    axes.set(xscale="log", xlabel="ms: medians and quartiles", ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlim(1, 8 * axes.get_xlim()[1])
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)
    return True
