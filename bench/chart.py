"""Draws what `bench.compare` measured."""

from collections.abc import Mapping

import matplotlib
from matplotlib.figure import Figure

OURS, THEIRS = "#2f6fde", "#a9b1bd"


def draw(path: str, panels: Mapping[str, Mapping[str, float]]) -> None:
    """A panel of bars for each title, from each system's figure."""
    figure = Figure(figsize=(11, 2.9), layout="constrained")
    for axes, (title, figures) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        colours = [OURS if name.startswith("depute") else THEIRS for name in figures]
        bars = axes.barh(list(figures), list(figures.values()), color=colours)
        axes.bar_label(bars, [f"{value:,.{int(value < 10)}f}" for value in figures.values()], padding=3)
        axes.set_title(title, fontsize=10, fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.22)
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "depute"}):
        figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)
