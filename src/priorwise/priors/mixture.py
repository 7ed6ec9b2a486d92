"""Beliefs that are made of others.

A robust mixture adds a vague part to an informative one, as in Schmidli and others (2014).
"""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.priors import checks
from priorwise.priors.base import Belief, prior
from priorwise.priors.beliefs import Normal
from priorwise.priors.leaves import Compound, Leaf, leaves_of
from priorwise.priors.parse import parsed

MOST_PARTS, MOST_NESTED = 50, 5
_WEIGHT_ERROR = 1e-3  # in the weights' sum, which is what their rounding in a printout may leave
_VAGUER = 3.0  # a part that is this many times as wide as all the rest together is the vague one
_FINEST = 1e-12  # of the largest centre or scale, that a part's scale may be
_UNITS = "per_sigma", "correct_trace"  # options that its parts hold for a mixture


@prior
class Mixture(Compound):
    """Σ weight × belief, for beliefs that each have their own centre.

    `loc` and `scale` describe it without its vague part. That is the last belief if `vague` is
    True, or if that belief is None, which a fit fills in. There is none if `vague` is False.
    Otherwise it is a belief that covers the rest, and is three times as wide as they are together.
    """

    weights: Sequence[float]
    beliefs: Sequence[Belief | None]
    vague: bool | None = field(default=None, kw_only=True)

    tail_parameter: ClassVar[str] = "weight"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("beliefs", _read_beliefs)
        self._check("weights", _read_weights, len(self.beliefs))
        if self.vague is not None:
            self._check("vague", checks.flag)
        if self.beliefs[-1] is None:
            object.__setattr__(self, "vague", True)
        if self.vague and len(self.beliefs) == 1:
            raise PriorwiseError("A Mixture needs a belief beside its vague part. Add one.")
        _check_together(self)
        object.__setattr__(self, "per_sigma", self._given[0][1].per_sigma)
        self._describe(*_moments(self._rest(self._vague_place)))

    @classmethod
    def from_interval(cls, low: float, high: float, prob: float = 0.95, **options: Any) -> Self:
        raise PriorwiseError(
            "An interval does not say what a Mixture's parts are. Write, for one, "
            "Normal.from_interval(low, high).robustify(0.2)."
        )

    @property
    def weight(self) -> float:
        """That of its vague part."""
        return 0.0 if self._vague_place is None else self.weights[self._vague_place]

    @property
    def has_vague_part(self) -> bool:
        return self._vague_place is not None

    @property
    def is_resolved(self) -> bool:
        """Whether no vague part is left for a fit to fill in."""
        return all(each is not None for each in _nested(self))

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        if not self.is_resolved:
            raise PriorwiseError(
                f"Only a fit knows the vague part of {self!r}. To use it on its own, give one, "
                "as in robustify(0.2, vague=Normal(0, 2))."
            )
        total = math.fsum(self.weights)
        return tuple(
            Leaf(weight / total * leaf.weight, leaf.belief, leaf.vague or at == self._vague_place)
            for at, (weight, belief) in enumerate(self._given)
            for leaf in leaves_of(belief)
            if weight * leaf.weight > 0
        )

    @cached_property
    def core(self) -> Belief:
        weights, beliefs = zip(*self._rest(self._vague_place), strict=True)
        cores = [
            each.core
            if isinstance(each, Compound)
            else Normal(each.loc, each.scale, per_sigma=each.per_sigma)
            for each in beliefs
        ]
        return Mixture(weights, cores, vague=False)

    def resolved(self, vague_for: Callable[[Belief], Belief]) -> Mixture:
        """With each vague part that is None filled in, given the mixture that it belongs to."""
        beliefs = [
            each.resolved(vague_for) if isinstance(each, Mixture) else each or vague_for(self)
            for each in self.beliefs
        ]
        return self.replace(beliefs=beliefs)

    def robustify(self, weight: float = 0.2, vague: Belief | str | None = None) -> Mixture:
        if self.has_vague_part or weight == 1:  # or the weights among the rest would be lost
            return super().robustify(weight, vague)
        weight = checks.share(weight, "robustify's weight")
        weights = [*(_rounded((1 - weight) * each) for each in self.weights), weight]
        return Mixture(weights, [*self.beliefs, vague], vague=True, label=self.label)  # type: ignore[list-item]

    def replace(self, **changes: Any) -> Self:
        """A `loc` or a `scale` moves or stretches all but the vague part, which has `weight`."""
        if units := {name: changes.pop(name) for name in _UNITS if name in changes}:
            parts = [each and each.replace(**units) for each in self.beliefs]
            return self.replace(beliefs=parts).replace(**changes)
        if not changes.keys() & {"loc", "scale", "weight"}:
            return super().replace(**changes)
        (loc, scale), place = self._asked(changes), self._vague_place
        weights, beliefs = zip(*self._rest(place), strict=True)
        if (loc, scale) != (self.loc, self.scale):
            ratio = scale / self.scale
            beliefs = tuple(
                each.replace(loc=loc + ratio * (each.loc - self.loc), scale=ratio * each.scale)
                for each in beliefs
            )
        found = Mixture(weights, beliefs, vague=False, label=self.label)
        vague = None if place is None else self.beliefs[place]
        if place is not None or "weight" in changes:
            vague = vague.replace(loc=loc) if vague and self.per_sigma else vague
            found = found.robustify(changes.pop("weight", self.weight), vague)
        return found.replace(**changes)  # type: ignore[return-value]

    @property
    def _given(self) -> list[tuple[float, Belief]]:
        pairs = zip(self.weights, self.beliefs, strict=True)
        return [(weight, belief) for weight, belief in pairs if belief is not None]

    def _rest(self, place: int | None) -> list[tuple[float, Belief]]:
        """All the beliefs but one, with weights that add up to one."""
        rest = [pair for at, pair in enumerate(self._given) if at != place]
        total = math.fsum(weight for weight, _ in rest)
        return [(weight / total if total else 1 / len(rest), belief) for weight, belief in rest]

    @cached_property
    def _vague_place(self) -> int | None:
        if self.vague is not None or len(self.beliefs) == 1:
            return len(self.beliefs) - 1 if self.vague else None
        place, (_, widest) = max(enumerate(self._given), key=lambda item: item[1][1].scale)
        loc, scale = _moments(self._rest(place))
        covers = abs(loc - widest.loc) < _VAGUER * widest.scale
        return place if covers and widest.scale >= _VAGUER * scale else None

    def __repr__(self) -> str:
        weights = ", ".join(repr(weight).removesuffix(".0") for weight in self.weights)
        options = [(name, getattr(self, name)) for name in ("vague", "label")]
        rest = "".join(f", {name}={value!r}" for name, value in options if value is not None)
        return f"Mixture([{weights}], {list(self.beliefs)!r}{rest})"


def with_vague_part(belief: Belief, weight: float, vague: Any) -> Mixture:
    """See `Belief.robustify`."""
    weight = checks.share(weight, "robustify's weight")
    beliefs = [belief.replace(label=None), vague]
    return Mixture([_rounded(1 - weight), weight], beliefs, vague=True, label=belief.label)


def at_sigma(belief: Belief, sigma: float) -> Belief:
    """A per_sigma belief in the coefficient's own units."""
    if isinstance(belief, Mixture):
        return belief.replace(beliefs=[each and at_sigma(each, sigma) for each in belief.beliefs])
    return belief.replace(scale=belief.scale * sigma, per_sigma=False, correct_trace=False)


def _rounded(weight: float) -> float:
    """Without the last digits that arithmetic leaves, as in 0.30000000000000004."""
    return float(f"{weight:.15g}")


def _moments(pairs: list[tuple[float, Belief]]) -> tuple[float, float]:
    """The mean and the sd, if each belief had its loc and its scale as those."""
    first = pairs[0][1].loc
    loc = first + math.fsum(weight * (belief.loc - first) for weight, belief in pairs)
    terms = (math.sqrt(weight) * math.hypot(each.scale, each.loc - loc) for weight, each in pairs)
    return loc, math.hypot(*terms)


def _nested(belief: Belief | None, depth: int = 0) -> list[Belief | None]:
    """Every belief within, whatever its weight."""
    if not isinstance(belief, Mixture):
        return [belief]
    if depth == MOST_NESTED:
        raise PriorwiseError(f"Mixtures may be nested {MOST_NESTED} deep. List the parts in one.")
    return [leaf for each in belief.beliefs for leaf in _nested(each, depth + 1)]


def _read_beliefs(value: Any, what: str) -> tuple[Belief | None, ...]:
    if not isinstance(value, list | tuple) or not 0 < len(value) <= MOST_PARTS:
        raise PriorwiseError(
            f"{what} must be a list of 1 to {MOST_PARTS} beliefs, as in "
            f"Mixture([0.7, 0.3], [Normal(0, 1), Normal(2, 1)]), not {reprlib.repr(value)}."
        )
    beliefs = tuple(map(parsed, value))
    for each in beliefs[: -1 if beliefs[-1] is None else None]:
        if not (isinstance(each, Compound) or (isinstance(each, Belief) and each.shape.proper)):
            raise PriorwiseError(
                f"{reprlib.repr(each)} cannot be part of a Mixture, whose weights are "
                "probabilities. Use proper beliefs, such as Normal, Beta, Student or LPTN."
            )
    return beliefs


def _read_weights(value: Any, what: str, count: int) -> tuple[float, ...]:
    weights = checks.numbers(value, what)
    if np.ndim(weights) == 0 or len(weights) != count:
        raise PriorwiseError(
            f"A Mixture of {count} beliefs needs a list of {count} weights, not "
            f"{reprlib.repr(value)}."
        )
    if min(weights) < 0:
        raise PriorwiseError(f"{what} are probabilities, so none can be {min(weights):g}.")
    if not abs((total := sum(weights)) - 1) <= _WEIGHT_ERROR:
        raise PriorwiseError(
            f"{what} must sum to one, and these sum to {total:.6g}. Correct them, or divide each "
            "by that sum."
        )
    return weights


def _check_together(mixture: Mixture) -> None:
    nested = _nested(mixture)
    if len(nested) > MOST_PARTS:
        raise PriorwiseError(f"A Mixture may have {MOST_PARTS} parts in all, not {len(nested)}.")
    beliefs = [each for each in nested if each is not None]
    if any(b.per_sigma for b in beliefs) and len({(b.per_sigma, b.loc) for b in beliefs}) > 1:
        raise PriorwiseError(
            "If one part of a Mixture is per_sigma, all must be, and with one loc. Otherwise give "
            "their scales in the coefficient's own units."
        )
    finest, largest = min(b.scale for b in beliefs), max(max(abs(b.loc), b.scale) for b in beliefs)
    if len(beliefs) > 1 and finest < _FINEST * largest:
        raise PriorwiseError(
            f"A scale of {finest:.3g} in a Mixture is lost in the rounding of {largest:.3g}. "
            f"Use at least {10 * _FINEST * largest:.0e}."
        )
