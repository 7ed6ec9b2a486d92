"""The one driver of Markov chains: warm up, then run until they pass or use up their budget.

They pass when split R-hat < 1.01 + 16/N and there are min(400, N/10) effective draws of each
monitored quantity (after Vehtari et al. 2021), and they have crossed between the modes that matter.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from priorwise.inference.diagnostics import quick_check
from priorwise.inference.modes.separation import Separation
from priorwise.inference.posterior import Convergence, Parameters
from priorwise.numerics.arrays import Floats
from priorwise.progress import stage

_WINDOWS = (100, 200, 200, 300, *[400] * 10)  # draws over all chains between adaptations
# Work is in the units of `Update.cost`, about a nanosecond each.
_BLOCK = 2e8  # between returns to Python, where Ctrl-C is heard
_WISH, _WISH_WORK = 0.25, 3e9  # effective draws per kept draw, and what may be spent to get them
_MOST_STEPS, _MOST_WORK = 1024, 6e10  # the budget for passing: iterations per draw, and work
_MOST_RESTARTS = 3
_HOPELESS = 0.7  # of the budget: a further check that needs more will not pass within it


class Update(ABC):
    """Moves of several chains that leave the posterior invariant."""

    method: str  # in words, for the printout
    shape: tuple[int, int]  # the chains, and the numbers in a draw
    extra_window, window_thin = 0, 1  # further draws in a warm-up window; iterations for each

    @property
    @abstractmethod
    def cost(self) -> float:
        """Roughly the nanoseconds of one iteration of one chain. No budget reads a clock."""

    @abstractmethod
    def advance(self, out: Floats, thin: int) -> None:
        """Fill `out` (chains, draws, numbers), with `thin` iterations for each draw."""

    @abstractmethod
    def adapt(self, history: list[Floats]) -> bool:
        """Tune the moves on the draws of the warm-up's windows so far. True if they are settled."""

    @abstractmethod
    def monitored(self, out: Floats) -> tuple[Sequence[str], Floats]:
        """The names and the draws of the quantities that take the convergence check."""

    def discard(self) -> None:  # noqa: B027, as most keep nothing
        """Forget whatever was counted since the warm-up."""

    def shortfalls(self, effective: float) -> list[tuple[str, float]]:
        """By name, the factors by which its own jumps have crossed too seldom since then."""
        return []

    def parameters(self, out: Floats) -> Parameters:
        """The draws in a model's terms, if the target is one."""
        raise NotImplementedError


Warmed = TypeVar("Warmed", bound=Update)


def warm_up(update: Warmed, history: list[Floats] | None = None) -> Warmed:
    """Adapt window by window, adding each to the `history`. Nothing adapts afterwards."""
    (chains, size), history = update.shape, [] if history is None else history
    for window in _WINDOWS:
        history.append(np.empty((chains, -(-(window + update.extra_window) // chains), size)))
        _fill(update, history[-1], update.window_thin, "Warming up")
        if update.adapt(history):
            break
    return update


def sample(
    update: Update, draws: int, gaps: list[Separation], patience: float = np.inf
) -> tuple[Parameters, Convergence]:
    """Draws from warmed-up chains. They give up if a draw would take `patience` iterations."""

    last: dict[str, float] = {}

    def crossings(out: Floats, thin: int) -> dict[str, float]:
        drawn = update.parameters(out) if gaps else None
        found = [(gap.shortfall(drawn, _fewest(out), thin), gap.name) for gap in gaps if drawn]
        found += [(shortfall, name) for name, shortfall in update.shortfalls(_fewest(out))]
        last.clear()
        last.update({name: shortfall for shortfall, name in sorted(found)})
        return last

    out, check = converge(update, draws, crossings, patience)
    separated = tuple(name for name in check.troubled if last.get(name, 0) > 1)
    return update.parameters(out), replace(check, separated=separated)


def converge(
    update: Update,
    draws: int,
    further: Callable[[Floats, int], dict[str, float]] = lambda out, thin: {},
    patience: float = np.inf,
) -> tuple[Floats, Convergence]:
    """Chains that mix slowly run on, and all their draws so far are thinned to make room.

    `further` gives other checks, each as the factor by which the run is too short for it.
    """
    out = np.empty((update.shape[0], draws, update.shape[1]))
    total, thin = len(out) * draws, 1
    for _ in range(_MOST_RESTARTS):
        update.discard()
        _fill(update, out, thin, "Sampling")
        (names, monitored), others = update.monitored(out), further(out, thin)
        if max(others.values(), default=0) > 1 or not _arrived_late(monitored):
            break  # where a further check fails, a late arrival is evidence
    while True:
        r_hat, effective = quick_check(monitored)
        own = np.fmax((r_hat - 1) / (0.01 + 16 / total), _fewest(out) / effective)
        badness = np.append(own, list(others.values()))
        fewest = float(effective.min(initial=np.inf))
        converged = bool(np.all(badness <= 1))
        spare, most = (
            int(min(_MOST_STEPS, work / (total * update.cost)) // thin)
            for work in (_WISH_WORK, _MOST_WORK)
        )
        room = spare if converged else most
        if not converged and thin == 1:
            room = max(room, 4)  # however dear an iteration is
        shortfall = max(_WISH * total / fewest, badness.max(initial=0))
        hopeless = max(others.values(), default=0) > _HOPELESS * room
        hopeless |= not converged and thin * shortfall > patience
        if shortfall <= 1 or room < 2 or hopeless:
            break
        allowed = max(spare, 2, math.ceil(min(1.2 * np.nanmax(badness, initial=0), 8)))
        factor = min(math.ceil(min(1.2 * shortfall, 8)), room, allowed)
        kept, thin = draws // factor, thin * factor
        out[:, :kept] = out[:, draws - 1 - factor * np.arange(kept)[::-1]]
        _fill(update, out[:, kept:], thin, "Sampling further")
        (names, monitored), others = update.monitored(out), further(out, thin)
    names = [*names, *others]
    troubled = tuple(dict.fromkeys(names[i] for i in np.argsort(-badness) if badness[i] > 1))
    worst, fewest = float(r_hat.max(initial=0)) or 1.0, fewest if len(effective) else total
    return out, Convergence(converged, worst, fewest, troubled, thin)


def _fewest(out: Floats) -> float:
    """The effective draws that pass."""
    return min(400, 0.1 * out.shape[0] * out.shape[1])


def _arrived_late(draws: Floats) -> bool:
    """Whether a chain began far outside all that the later draws reach, as R-hat can overlook."""
    later = draws[:, draws.shape[1] // 2 :: 1 + draws.shape[1] // 200]
    low, high = later.min(axis=(0, 1)), later.max(axis=(0, 1))
    outside = np.abs(draws[:, :3] - (low + high) / 2) > 1.5 * (high - low)
    return bool(outside.all(axis=1).any())


def _fill(update: Update, out: Floats, thin: int, label: str) -> None:
    block = math.ceil(_BLOCK / (len(out) * thin * update.cost))
    with stage(label, out.shape[1]) as progress:
        for start in range(0, out.shape[1], block):
            progress.done = start
            update.advance(out[:, start : start + block], thin)
