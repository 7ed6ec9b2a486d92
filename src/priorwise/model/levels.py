"""The keys of a model of categories (`"*"`, `cut` and single cutpoints), and its group terms."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from priorwise.data.design.design import Design
from priorwise.errors import PriorwiseError
from priorwise.families.levels import Levelled
from priorwise.model.effects import term_sets
from priorwise.model.model import Model, Site
from priorwise.priors import Belief, Joint, Normal
from priorwise.priors.checks import number
from priorwise.priors.parse import parsed

# A number is held by a normal belief this narrow. So a fixed cutpoint is still a coefficient, which
# events can name and whose value the conflict table tests.
FIXED = 1e-8


def slope_columns(design: Design) -> list[int]:
    """Those that "*" can reach: the main formula's, in every category."""
    width, copies = len(design.names), len(design.levels) - 1 if design.title else 1
    return [at for at in range(copies * width) if at % width >= design.intercept]


def in_every_level(model: Model) -> list[list[list[int]]]:
    """Each set of group terms with its copies, if every level of the response has a predictor."""
    family, rows, sets = model.family, model.rows, term_sets(model.groups)
    if not (isinstance(family, Levelled) and rows and family.predictors == len(family.levels)):
        return []
    own = [
        [(g.level.tobytes(), g.value.tobytes()) for g in r.groups] for r in (rows, *rows.further)
    ]
    each = len(sets) // family.predictors * all(terms == own[0] for terms in own)
    return [sets[at::each] for at in range(each)]


def hint(design: Design, key: str) -> str:
    """A sentence for a key that names nothing."""
    if design.title and key.strip(" `").startswith(f"{design.levels[0]}~"):
        return f" {design.levels[0]!r} is the first level, against which the others are measured."
    if design.levels and design.ancillary and "Intercept" in key:
        return " The ordinal family has no intercept: its cutpoints, under 'cut', take its place."
    return ""


def for_each_cutpoint(key: str, names: Sequence[str], value: Any) -> list[Any]:
    """What stands on each of the cutpoints that the key covers."""
    value = parsed(value)
    value = value.tolist() if isinstance(value, np.ndarray) else value
    listed = list(value) if isinstance(value, list | tuple) else [value]
    if listed and all(isinstance(each, Real) for each in listed):
        if len(listed) != len(names):
            raise PriorwiseError(
                f"{key} stands for {', '.join(names)}, so it takes {len(names)} "
                f"number{'s' * (len(names) > 1)}, not {len(listed)}. Or give it a prior."
            )
        return [Normal(number(each, key), FIXED) for each in listed]
    if len(listed) > 1 and len(names) > 1:
        raise PriorwiseError(
            f"{key} takes one prior for all its cutpoints, or a number for each. To give each a "
            f"prior of its own, name it, as in {{{names[0]!r}: Normal(-1, 0.5)}}."
        )
    return [value] * len(names)


def check_cutpoints(
    names: Sequence[str],
    cuts: Sequence[int],
    beliefs: Sequence[tuple[str, Any, Belief]],
    joints: Sequence[tuple[str, tuple[int, ...], Joint]],
) -> None:
    """Refuse shrinkage of cutpoints, and fixed ones that do not rise."""
    for _, columns, joint in joints:
        if not set(cuts).isdisjoint(columns):
            raise PriorwiseError(
                f"{type(joint).__name__} is a prior on columns, and cutpoints have none. Give "
                "them a belief such as Normal(0, 5), or Flat()."
            )
    fixed = {key: belief.loc for key, _, belief in beliefs if belief.scale == FIXED}
    values = [(names[at], fixed[names[at]]) for at in cuts if names[at] in fixed]
    for (low, below), (high, above) in pairwise(values):
        if not above - below > 100 * FIXED:
            raise PriorwiseError(
                f"Cutpoints must rise, but {low} is fixed at {below:g} and {high} at {above:g}."
            )


def is_fixed(site: Site) -> bool:
    return site.key.startswith("cut[") and site.belief == Normal(site.belief.loc, FIXED)
