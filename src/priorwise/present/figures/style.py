"""What all figures share. Colours are Okabe and Ito's, and never the only cue.

They follow matplotlib's style when the figure is made, so no figure names black, white or blue.
"""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb, to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator

from priorwise.errors import PriorwiseError, harmless

WIDTH = 7.5  # inches
ORANGE, GREY = "#d55e00", "#8c8c8c"  # which read on light and on dark
WIDE_RATIO = 20  # of the greatest value to the median, past which an axis is logarithmic
MOST_ASKED = 200  # panels or rows
_BLUES = ("#0072b2", "#56b4e9")  # for a light background, and for a dark one
_LINES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv<"


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self, dpi: int = 100) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=dpi, facecolor="auto", transparent=False)
        return buffer.getvalue()


def _is_light(colour: Any) -> bool:
    red, green, blue = to_rgb(colour)
    return 0.3 * red + 0.59 * green + 0.11 * blue > 0.5


def paper() -> str:
    """The background. It is opaque, since the page around the figure may be of any colour."""
    if to_rgba(colour := rcParams["figure.facecolor"])[3] == 1:
        return to_hex(colour)
    return "#111111" if _is_light(rcParams["text.color"]) else "#ffffff"


def _is_dark() -> bool:
    """Whether what lies behind the curves is."""
    colour = rcParams["axes.facecolor"]
    return not _is_light(colour if to_rgba(colour)[3] > 0.5 else paper())


def ink() -> str:
    """For the data, and for marks that have no colour of their own."""
    return "#eeeeee" if _is_dark() else "#222222"


def blue() -> str:
    """For the model."""
    return _BLUES[_is_dark()]


def band(colour: str) -> dict[str, Any]:
    """The look of an interval about a curve. A tint needs more colour to show on dark."""
    return {"color": colour, "alpha": 0.3 if _is_dark() else 0.17, "linewidth": 0}


def faint(alpha: float) -> float:
    """The opacity of marks that overlap, which need more of it on dark."""
    return alpha ** (0.5 if _is_dark() else 1)


def blank(height: float) -> Picture:
    return Picture(figsize=(WIDTH, height), layout="constrained", facecolor=paper())


def panels(count: int, columns: int, height: float, **sharing: Any) -> tuple[Picture, list[Axes]]:
    """A figure with this many axes, each of this height."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = blank(rows * height + 0.5)
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).ravel())
    for spare in grid[count:]:
        spare.remove()
    return figure, [plain(axes) for axes in grid[:count]]


def plain(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.locator_params(nbins=5)
    return fixed_ticks(axes)


def fixed_ticks(axes: Any) -> Any:
    """Ticks are made only when they are drawn, by when the style may have changed."""
    for name in "xy":
        colour, label = rcParams[f"{name}tick.color"], rcParams[f"{name}tick.labelcolor"]  # type: ignore[index]
        label = colour if label == "inherit" else label
        axes.tick_params(axis=name, which="both", color=colour, labelcolor=label)
    return axes


def freeze_ticks(figure: Figure) -> None:
    """For one that is finished. Ticks take most of its time, and some are made but never shown."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(locator := axis.get_major_locator(), MaxNLocator):
            low, high = sorted(axis.get_view_interval())
            slack = 1e-10 * (high - low)
            shown = [tick for tick in locator() if low - slack <= tick <= high + slack]
            axis.set_major_locator(FixedLocator(shown))


def logarithmic(axes: Axes, name: str, straight: float | None = None) -> None:
    """For "x" or "y". It is linear within about `straight` of zero, if that is given."""
    if straight is None:
        axes.set(**{f"{name}scale": "log"})
    else:
        scale = getattr(axes, f"set_{name}scale")
        scale("symlog", linthresh=10 ** math.floor(math.log10(straight)), linscale=0.6)
    axis = getattr(axes, f"{name}axis")
    axis.set_major_formatter("{x:,.10g}")
    axis.set_minor_formatter("")


def series(number: int) -> dict[str, Any]:
    """A colour and a line style."""
    colours = blue(), ORANGE, "#009e73", "#cc79a7", ink(), "#e69f00", _BLUES[not _is_dark()]
    return {"color": colours[number % len(colours)], "linestyle": _LINES[number % len(_LINES)]}


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def text(value: object, width: int = 40, lines: int = 2) -> str:
    """A user's words, wrapped, and never read as mathematics."""
    words = textwrap.wrap(harmless(str(value)), width)
    if len(words) > lines:  # names often differ only at their ends
        words = [*words[: lines - 1], "…" + harmless(str(value))[-width + 1 :]]
    shown = "\n".join(words).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown  # legends skip such labels


def note(figure: Figure, words: str) -> None:
    """A line under the figure, on how to read it."""
    figure.supxlabel(text(words, 102, 5), fontsize=9, alpha=0.8)


def legend(figure: Figure, axes: Axes, title: str | None = None) -> None:
    """One legend above the panels, from the labels in one of them."""
    handles, labels = axes.get_legend_handles_labels()
    columns = min(len(labels), max(70 // (6 + max(map(len, labels))), 1))
    figure.legend(
        handles, labels, loc="outside upper center", ncols=columns, frameon=False, fontsize=9,
        title=title, handlelength=3,
    )  # fmt: skip


def chosen(asked: str | Iterable[str], resolve: Callable[[str], str]) -> Sequence[str]:
    """The names that a user asked for, as the fit spells them."""
    many = isinstance(asked, Iterable) and not isinstance(asked, str)
    names = list(asked) if many else [asked]
    if not 0 < len(names) <= MOST_ASKED:
        raise PriorwiseError(f"A figure shows 1 to {MOST_ASKED} names, not {len(names):,}.")
    return [resolve(str(name)) for name in names]


def of_total(shown: int, total: int, option: str) -> str:
    """A sentence for a figure that leaves some out."""
    return f" {shown} of {total:,} are shown; choose with {option}=." if shown < total else ""
