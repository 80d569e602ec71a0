"""The rows of figures that compare.py measures, and how they are printed."""

import statistics
from dataclasses import dataclass, field
from typing import Literal

RUNS = 3
SCALES = {"ms": 1e3, "MiB": 2**-20, "% of a core": 100, "messages": 1}


@dataclass
class Series:
    name: str
    values: list[float]
    """In seconds, bytes, cores or messages."""
    run_medians: list[float] = field(default_factory=list)
    """If the values come from several whole runs."""

    @classmethod
    def of_runs(cls, name: str, runs: list[list[float]]) -> "Series":
        return cls(name, [value for run in runs for value in run], list(map(statistics.median, runs)))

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
    def ratios(self) -> list[float]:
        """One for each whole run."""
        runs = list(zip(self.ours.run_medians, self.other.run_medians, strict=False))
        pairs = runs or [(self.ours.median, self.other.median)]
        return [other / ours if self.reading == "as fast" else ours / other for ours, other in pairs]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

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
            self.result() + (f" ({', '.join(f'{each:.2f}' for each in self.ratios)})" if self.ratios[1:] else ""),
            target,
        ]
        return f"| {' | '.join(cells)} |"


HEADING = "| work | fedring | against | its figure | result | target |\n|---|---|---|---|---|---|"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
