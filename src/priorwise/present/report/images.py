"""Figures as a page's images. They take most of a report's time."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Any

from priorwise.present.figures import draw
from priorwise.present.page import Image

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DPI = 150


def image(description: str, subject: str, kind: str, *values: Any, **options: Any) -> Image:
    """Of what `plot` draws."""
    return _rendered(draw(subject, kind, values, options), description)


def belief(description: str, *values: Any) -> Image:
    from priorwise.present.figures.beliefs import of_keys

    return _rendered(of_keys(*values), description)


def tipping(description: str, *values: Any) -> Image:
    from priorwise.present.figures.tipping import tipping

    return _rendered(tipping(*values), description)


def _rendered(figure: Figure, description: str) -> Image:
    """Straight from the canvas, since `savefig` draws a figure twice."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    from priorwise.present.figures.style import freeze_ticks

    freeze_ticks(figure)
    buffer = io.BytesIO()
    figure.set_dpi(_DPI)
    FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})
    return Image(buffer.getvalue(), description)
