"""An event's probability against a belief's settings, and where it crosses the threshold."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.figure import Figure

from priorwise.present.figures import style
from priorwise.studies.robustness import Trace


def tipping(traces: Sequence[Trace], labels: Sequence[str], threshold: float) -> Figure:
    """A panel for each setting."""
    figure, grid = style.panels(len(traces), 3, 1.9, sharey=True)
    for axes, trace, label in zip(grid, traces, labels, strict=True):
        flips, curve = trace.flips or (), {at: p.probability for at, p in trace.points.items()}
        axes.plot(list(curve), list(curve.values()), **style.series(0), marker=".")
        axes.axhline(threshold, color=style.GREY, linewidth=1, label="threshold")
        axes.axvline(trace.current, color=style.ORANGE, linestyle="--", label="as given")
        if any(each.flips for each in traces):
            axes.plot(
                flips, [threshold] * len(flips), "D", color=style.ORANGE, label="tipping point"
            )
        axes.set_xlabel(label)
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%" * bool(share <= 1))
    grid[0].set_ylabel("probability")
    style.legend(figure, grid[0])
    return figure
