"""The command line.

To add a command, write a function of its name in a module of its name, and list it in `COMMANDS`.
The module imports numerics only inside that function, so that help is quick.
"""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import priorwise
from priorwise.cli.spelling import as_options
from priorwise.errors import PriorwiseError
from priorwise.present.terminal import spelling, wrap

COMMANDS = {
    "fit": "Fit a regression, and say what became of each belief.",
    "estimates": "Combine a table of another tool's estimates with beliefs.",
    "predict": "Predict each row of a table from a saved fit.",
    "draws": "Write the draws of those predictions, for totals and other functions of them.",
    "contrast": "Compare the mean response at two tables' rows, from a saved fit.",
    "slopes": "Give a variable's average marginal effect or elasticity, from a saved fit.",
    "contributions": "Give each term's contribution and return per unit, from a saved fit.",
    "r2": "Give the Bayesian R-squared of a saved fit.",
    "update": "Fit a saved model again, with another formula, prior or option.",
    "table": "Set saved fits side by side, as text, Markdown, LaTeX or HTML.",
    "plot": "Draw a figure of a saved fit, as PNG, SVG or PDF.",
    "survival": "Give survival probabilities or restricted mean times from a saved fit.",
    "average": "Average over the models that have some of the terms.",
    "sensitivity": "Show how the conclusion moves with one belief's location, scale or tails.",
    "simulate": "Show how a design and its priors behave over simulated studies.",
    "calibrate": "Find the threshold that holds the worst false-positive rate.",
    "sample-size": "Find the smallest study that has a given power.",
    "interim": "Give the chance that a study which is under way will succeed.",
    "example": "List the data sets that come with priorwise, or write one out.",
}
MISTAKE, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # redirected, it is a file, and files are UTF-8
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    atexit.register(gc.freeze)  # or Python spends 0.15 s on garbage as it exits
    earlier = spelling.set(as_options)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _run(tokens)
        sys.stdout.flush()
    except PriorwiseError as error:
        _complain("error", str(error))
        return MISTAKE
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        with suppress(io.UnsupportedOperation):  # or Python fails to flush again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # as in `priorwise example poverty | head`
            return PIPE_CLOSED
        _complain(
            "error", f"Cannot use {error.filename or 'the output'}: {error.strerror or error}."
        )
        return MISTAKE
    finally:
        spelling.reset(earlier)
    return 0


def _run(tokens: list[str]) -> None:
    if tokens in ([], ["-h"], ["--help"]):
        print(_usage())  # cyclopts would load rich for this, which takes longer than all the rest
        return
    from cyclopts import App, CycloptsError

    app = App(name="priorwise", version=lambda: priorwise.__version__)
    for name, summary in COMMANDS.items():
        module = name.replace("-", "_")
        app.command(f"priorwise.cli.{module}:{module}", name=name, help=summary)
    try:
        command, bound, _ = app.parse_args(tokens, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        known = f"{tokens[0]} " if tokens[0] in COMMANDS else ""
        raise PriorwiseError(f"{error} See 'priorwise {known}--help'.") from error
    command(*bound.args, **bound.kwargs)


def _usage() -> str:
    commands = "\n".join(f"  {name:<13} {summary}" for name, summary in COMMANDS.items())
    return (
        f"Usage: priorwise COMMAND\n\n{priorwise.__doc__}\n\nCommands:\n{commands}\n\n"
        "'priorwise COMMAND --help' lists a command's options; --version gives the version.\n"
        "'priorwise example' shows commands to try."
    )


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    _complain("warning", str(message))


def _complain(kind: str, message: str) -> None:
    for place, line in enumerate(message.split("\n")):
        print(*wrap(line, "  " if place else f"{kind}: ", "  "), sep="\n", file=sys.stderr)
