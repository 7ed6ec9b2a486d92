"""The two kinds of `Update`: of a whole target, and conditional on the rest of a Gibbs sampler.

A conditional update leaves p(its unknowns | all others) invariant (Tierney 1994).
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.driver import Update
from priorwise.inference.posterior import Parameters
from priorwise.inference.target.problem import Problem
from priorwise.model.curves import curved_columns, curved_formulas, reference_values
from priorwise.model.model import Model
from priorwise.model.predictors import linear_predictors, predictor_of_terms
from priorwise.numerics.arrays import Floats
from priorwise.numerics.slices import shares
from priorwise.numerics.streams import stream_of
from priorwise.numerics.threads import MOST_THREADS, Answer, on_cores

_WATCHED = 16  # effects of each term that take the convergence check
_CURVATURE_DRAWS, _CURVATURE_VALUES = 48, 5e6  # at most, and draws × rows


class TargetChains(Update):
    """Chains whose draws are a problem's θ."""

    def __init__(self, problem: Problem, generators: list[np.random.Generator]) -> None:
        self.problem, self.generators = problem, generators
        self.streams = [stream_of(generator) for generator in generators]
        self.shape = len(generators), len(problem.guess)
        self._private = {0: problem}

    def batches(self, iterations: int, most: int = MOST_THREADS) -> list[range]:
        """The chains that each thread takes: all of them, unless each has enough to do."""
        apart = iterations * self.cost >= thresholds.THREAD_WORK
        chains = range(self.shape[0])
        return [chains[own] for own in shares(len(chains), most if apart else 1)]

    def in_batches(
        self, run: Callable[[range, Problem], Answer], iterations: int, most: int = MOST_THREADS
    ) -> list[Answer]:
        """Its answer for each of those batches, given a problem whose scratch is its own."""
        batches = self.batches(iterations, most)
        for start in {batch.start for batch in batches}.difference(self._private):
            self._private[start] = self.problem.private()
        return list(on_cores(lambda batch: run(batch, self._private[batch.start]), batches))

    def monitored(self, out: Floats) -> tuple[Sequence[str], Floats]:
        problem, scales = self.problem, self.problem.target.scales["place"].tolist()
        if any(part.derives for part in problem.parts):
            return problem.names, out[..., [*range(problem.width), *scales]]
        return problem.names, out[..., : problem.free]

    def parameters(self, out: Floats) -> Parameters:
        return self.problem.to_model(out)


class GibbsState:
    """A row for each chain. `draw` holds the coefficients, the log scales and the effects.

    Change the arrays in place. A predictor's terms lie side by side, those of most levels first.
    """

    def __init__(
        self, model: Model, starts: list[Parameters], generators: list[np.random.Generator]
    ) -> None:
        assert model.rows is not None
        self.model, self.generators = model, generators
        sizes = np.array([len(group.levels) for group in model.groups], np.int64)
        self.terms = np.lexsort(np.array([-sizes, predictor_of_terms(model.rows)])).tolist()
        edges = np.cumsum([0, len(model.names), len(model.hyperparameters), *sizes[self.terms]])
        self.spans = [slice(*ends) for ends in pairwise(edges)]
        rows = [
            np.concatenate([*start[:2], *(start.effects[t] for t in self.terms)])
            for start in starts
        ]
        self.draw = np.array(rows)
        self.coefficients, self.log_scales, _ = self.parameters(self.draw)
        self.eta = self.predictors(self.draw)  # (chains, predictors, rows)
        self.outside = np.zeros((len(starts), 2))  # others' COUNT and SQUARES of a derived sigma

    def span(self, term: int) -> slice:
        return self.spans[2 + self.terms.index(term)]

    def parameters(self, out: Floats) -> Parameters:
        effects = tuple(out[..., self.span(term)] for term in range(len(self.terms)))
        return Parameters(out[..., self.spans[0]], out[..., self.spans[1]], effects)

    def predictors(self, out: Floats) -> Floats:
        drawn = self.parameters(out)
        assert self.model.rows is not None
        eta = linear_predictors(self.model, self.model.rows, drawn.coefficients, drawn.effects)
        if self.model.curves:
            eta += curve_shifts(self.model, drawn)
        return self.levelled(eta)

    def levelled(self, eta: Floats) -> Floats:
        """With the ancillary coefficients' mean in the main predictor, no centring alters eta."""
        if shift := self.model.family.ancillary_shift:
            level = eta[..., 1:, :1].mean(axis=-2, keepdims=True)
            eta[..., :1, :] -= level / shift
            eta[..., 1:, :] -= level
        return eta


class Conditional(Update):
    """Chains whose draws are a Gibbs state's."""

    def __init__(self, state: GibbsState) -> None:
        self.state, self.shape = state, (len(state.draw), state.draw.shape[1])

    @abstractmethod
    def step(self) -> None:
        """Move every chain once, and leave the state up to date."""

    def advance(self, out: Floats, thin: int) -> None:
        for draw in range(out.shape[1]):
            for _ in range(thin):
                self.step()
            out[:, draw] = self.state.draw

    def monitored(self, out: Floats) -> tuple[Sequence[str], Floats]:
        model, spans = self.state.model, self.state.spans
        places = dict(enumerate(model.names))
        places |= {
            spans[1].start + at: s.name for at, s in enumerate(model.hyperparameters) if s.learned
        }
        for term, group in enumerate(model.groups):
            for level in range(0, len(group.levels), -(-len(group.levels) // _WATCHED)):
                places[self.state.span(term).start + level] = f"{group.name}[{group.levels[level]}]"
        return list(places.values()), out[..., list(places)]

    def parameters(self, out: Floats) -> Parameters:
        return self.state.parameters(out)


def curve_shifts(model: Model, drawn: Parameters) -> Floats:
    """What curves add to eta by leaving their reference values. No centring alters that."""
    assert model.rows is not None
    count = len(model.predictors) + len(model.ancillary)
    shifts = np.zeros((*drawn.coefficients.shape[:-1], count, len(model.rows.size)))
    both = model.constrain(drawn.log_scales), reference_values(model)
    for curved in curved_formulas(model):
        for (at, now), (_, old) in zip(
            *(curved_columns(model, curved, v) for v in both), strict=True
        ):
            shifts[..., model.predictor_of[at], :] += drawn.coefficients[..., at, None] * (
                now - old
            )
    return shifts


def later_half(history: list[Floats]) -> Floats:
    """The draws of the later half of the warm-up's windows, as (draws, numbers)."""
    return np.vstack([np.vstack(list(window)) for window in history[len(history) // 2 :]])


def a_few(window: Floats, rows: int) -> Floats:
    """Enough of a window's draws to average the rows' curvature over, as (draws, numbers)."""
    count = int(min(_CURVATURE_DRAWS, 4 + _CURVATURE_VALUES / max(rows, 1)))
    return np.vstack(list(window[:, :: -(-window[..., 0].size // count)]))
