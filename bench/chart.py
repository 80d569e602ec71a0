"""Draws the results of compare.py as a chart."""

from pathlib import Path

from matplotlib.figure import Figure

from figures import Row


def draw(rows: list[Row], file: Path) -> bool:
    """Draw each time that has a target beside its baseline. Return False if no time has a target."""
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
