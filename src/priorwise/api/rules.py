"""A trial's rules for success and for stopping, as users write them."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from priorwise.errors import PriorwiseError
from priorwise.priors.checks import number
from priorwise.results.events import Comparison, Event
from priorwise.studies.simulation.question import Question

DEFAULT_THRESHOLD = 0.975
MOST_LOOKS, MOST_CRITERIA = 100, 20
Cuts = tuple[float | None, ...]  # for each look; None where none was given


@dataclass(frozen=True)
class Rules:
    looks: tuple[float, ...]
    criteria: Mapping[str, Cuts]  # by event
    futility: tuple[float | None, ...]  # zero at an interim look that has none, None at the last

    @property
    def first(self) -> str:
        return next(iter(self.criteria))

    def thresholds(self, event: str) -> list[float]:
        return [cut or DEFAULT_THRESHOLD for cut in self.criteria[event]]

    def questions(
        self, events: Sequence[Event], error: Comparison, prob: float | None
    ) -> list[Question]:
        """For each look, given the criteria's events."""
        table = zip(*map(self.thresholds, self.criteria), strict=True)
        return [
            Question(events[0], cut, error, prob, tuple(zip(events[1:], more, strict=True)), low)
            for (cut, *more), low in zip(table, self.futility, strict=True)
        ]


def read_rules(success: Any, threshold: Any, looks: Any = None, futility: Any = None) -> Rules:
    """`threshold` serves the events that have none of their own."""
    shares = _looks(looks)
    given = dict(success) if isinstance(success, Mapping) else {}
    if isinstance(success, str):
        given = {success: None}
    if not 0 < len(given) <= MOST_CRITERIA or not all(isinstance(text, str) for text in given):
        raise PriorwiseError(
            f'success is an event, such as "d < 0", or up to {MOST_CRITERIA} of them with their '
            f'thresholds, as in {{"d < 0": 0.95, "d < -50": 0.5}}; it is {reprlib.repr(success)}.'
        )
    if threshold is not None and all(cut is not None for cut in given.values()):
        raise PriorwiseError("Every event in success has its threshold, so leave threshold out.")
    criteria = {
        text: _for_looks(threshold, "threshold", len(shares))
        if cut is None
        else _for_looks(cut, f"The threshold of {text!r}", len(shares))
        for text, cut in given.items()
    }
    rules = Rules(shares, criteria, _futility(futility, len(shares)))
    for at, (low, cut) in enumerate(
        zip(rules.futility, rules.thresholds(rules.first), strict=True)
    ):
        if low and low >= cut:
            raise PriorwiseError(
                f"At look {at + 1}, futility ({low:g}) is not below the threshold ({cut:g}). A "
                "study stops for futility when the event's probability is under that bound."
            )
    return rules


def threshold_of(label: Any, threshold: Any) -> Any:
    """The one that all labels share, or this label's own."""
    if not isinstance(threshold, Mapping | pd.Series):
        return threshold
    if label not in (own := dict(threshold.items())):
        raise PriorwiseError(
            f"threshold is given by label, and has none for the priors {label!r}. Add it. For a "
            "threshold at each look, give a list."
        )
    return own[label]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def _looks(looks: Any) -> tuple[float, ...]:
    if looks is None:
        return (1.0,)
    if not (_is_list(looks) and 0 < len(looks) <= MOST_LOOKS):
        raise PriorwiseError(
            f"looks lists up to {MOST_LOOKS} shares of the study at which it is analysed, as in "
            f"[0.5, 1]; it is {reprlib.repr(looks)}."
        )
    shares = [number(share, "Each of the looks", 0) for share in looks]
    shown = ", ".join(f"{share:g}" for share in shares)
    if any(early >= late for early, late in pairwise(shares)):
        raise PriorwiseError(f"The looks {shown} are out of order. Each must exceed the last.")
    if abs(shares[-1] - 1) > 1e-9:
        raise PriorwiseError(
            f"The looks {shown} must end at 1, the final analysis. They are shares of the whole "
            "study, as in [0.5, 1]."
        )
    return (*shares[:-1], 1.0)


def _for_looks(value: Any, what: str, looks: int) -> Cuts:
    values = list(value) if _is_list(value) else [value] * looks
    if len(values) != looks:
        raise PriorwiseError(
            f"{what} has {len(values)} values, and looks has {looks}. Give one number, or one for "
            "each look."
        )
    return tuple(None if each is None else number(each, what, 0, 1) for each in values)


def _futility(value: Any, looks: int) -> tuple[float | None, ...]:
    if value is not None and looks == 1:
        raise PriorwiseError("futility stops a study at an interim look. Add looks=[0.5, 1].")
    values = list(value) if _is_list(value) else [value] * (looks - 1)
    if len(values) not in (looks - 1, looks):
        raise PriorwiseError(
            f"futility has {len(values)} values. Give one number, or one for each of the "
            f"{looks - 1} interim looks."
        )
    cuts = (0.0 if low in (None, 0) else number(low, "futility", 0, 1) for low in values)
    return (*list(cuts)[: looks - 1], None)
