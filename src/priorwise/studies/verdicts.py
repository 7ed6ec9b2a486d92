"""The rule that turns a belief's numbers into a word."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Belief
from priorwise.priors.leaves import Compound

CONFLICT = 0.01  # a p-value below this is a conflict
WARNING = 0.05  # and is warned of if it stays below this after Holm's correction
STRAIN = 0.05  # short of a conflict, a p-value below this strains a belief
STRAIN_IF_PULLED = 0.1  # and so does one below this, where the belief moves the estimate far
LET_GO = 0.1  # of a belief's prior weight that is kept
URGENCY = (
    "overrides data",
    "undecided",
    "unclear",
    "strained",
    "set aside",
    "unused",
    "untestable",
    "agrees",
)
BLAMED = ("set aside", "overrides data", "undecided")


class Evidence(NamedTuple):
    p_value: float  # NaN where no posterior exists without the belief
    kept: float
    pull: float
    sd_ratio: float
    vagueness: float  # without_sd over the belief's scale
    rival_kept: float | None = None  # None where it has no rival
    p_widened: float = math.nan  # allowing for a misfit that understates `without_sd`


def verdict(evidence: Evidence) -> str:
    """The first verdict that applies, unless the model's misfit accounts for it."""
    word = _trusting_the_model(evidence)
    if word in BLAMED and evidence.rival_kept is None and evidence.p_widened >= CONFLICT:
        return "unclear"
    return "unclear" if word == "strained" and evidence.p_widened >= STRAIN_IF_PULLED else word


def _trusting_the_model(evidence: Evidence) -> str:
    p_value, kept, pull, sd_ratio, vagueness, rival_kept, _ = evidence
    if math.isnan(p_value):
        return "untestable"
    contradicted, pulled = p_value < CONFLICT, abs(pull) > 1
    if rival_kept is not None:
        if kept < 0.1 and (rival_kept > 0.5 or contradicted):
            return "set aside"
        if kept > 0.1 and rival_kept > 0.1 and not contradicted:
            return "undecided"
    if sd_ratio > 1.1 and kept < 0.9 and (kept > 0.1 or pulled):
        return "undecided"
    if sd_ratio > 1.1 and kept >= 0.9 and contradicted and not pulled:
        return "undecided"  # between parts of it that lie on both sides of the data
    if contradicted:
        return "overrides data" if pulled else "set aside"
    if kept < 0.5 and vagueness > 1:
        return "unused"
    if p_value < (STRAIN_IF_PULLED if pulled else STRAIN):
        return "strained"
    return "untestable" if vagueness >= 5 else "agrees"


def one_sided_verdict(p_value: float, kept: float, given: float) -> str:
    """With no posterior but for the belief, whose informative part has the prior weight `given`."""
    if kept < LET_GO * given and not p_value >= STRAIN:
        return "set aside"
    if p_value < CONFLICT:
        return "undecided" if kept < 0.9 else "overrides data"
    return "strained" if p_value < STRAIN else "untestable"


def kept_share(belief: Belief, values: Floats, sigma: Floats) -> float:
    """The posterior mean of min(1, g(0) exp(-z²/2) / g(z)), for the belief's standard density g.

    For a mixture it is the posterior weight of all but its vague part.
    """
    if isinstance(belief, Compound):
        vague = np.array([leaf.vague for leaf in belief.leaves])
        return float(np.clip(1 - belief.shares(values, sigma)[vague].sum(), 0, 1))
    if belief.shape.normal:
        return 1.0
    z = (values - belief.loc) / (belief.scale * (sigma if belief.per_sigma else 1.0))
    log_share = belief.shape.log_density(np.zeros(1)) - 0.5 * z**2 - belief.shape.log_density(z)
    return float(np.exp(np.minimum(log_share, 0.0)).mean())


def holm(p_values: Floats) -> Floats:
    """Holm's step-down correction. A NaN is no test, and stays NaN."""
    tests = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:tests]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(tests, 0, -1))
    return np.minimum(adjusted, 1.0)
