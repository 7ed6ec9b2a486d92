"""The model as it was resolved: what was fitted, to what, under which priors."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from priorwise.model.model import Bound, Scale
from priorwise.present.words import count, listing, number
from priorwise.priors.base import Spread
from priorwise.results.result import Result


def model_facts(result: Result) -> list[tuple[str, str]]:
    """The family, the rows, the factors and the method."""
    design, prepared, given = result.design, result.prepared, result.arguments
    rows = f"{prepared.count:,}"
    if prepared.dropped:
        rows += f", after dropping {prepared.dropped:,} with missing values"
    options = ("trials", "freq_weights", "var_weights")
    rows += "".join(f"; {name} from {given[name]}" for name in options if given.get(name))
    references = [f"{level} for {factor}" for factor, level in design.references.items()]
    groups = [f"{group.name} ({count(len(group.levels), 'level')})" for group in design.groups]
    facts = {
        "Family": result.model.family.describe(),
        "Event": design.event and f"the probability that {design.response} is {design.event}",
        "Rows": rows,
        "Reference": listing(references, 20),
        "Groups": listing(groups, 20),
        "Method": result.posterior.method,
        "Draws": _draws(result),
    }
    return [(label, text) for label, text in facts.items() if text]


def effective_priors(result: Result) -> list[tuple[list[str], str]]:
    """Every prior that acts, in words, with the keys that have it."""
    model = result.model
    keys: dict[str, list[str]] = defaultdict(list)
    named = np.zeros(len(model.names), dtype=bool)
    for site in model.sites:
        keys[repr(site.belief) + (", by default" if site.default else "")].append(site.key)
        if len(used := np.flatnonzero(site.weights)) == 1 or site.default:
            named[used[0]] = True
    for block in model.blocks:
        keys[block.label].append(block.key)
        named[block.columns] = True
    for column in np.flatnonzero(~named):
        keys["flat"].append(model.names[column])
    found = [(names, text) for text, names in keys.items()]
    found += [([name], _scale(model.scales[at])) for name, at in result.draws.scales.items()]
    return found + [([model.names[bound.column]], _bound(bound)) for bound in model.bounds]


def _draws(result: Result) -> str:
    chains, draws = result.posterior.scales.shape[:2]
    text = f"{count(chains, 'chain')} of {draws:,}, seed {result.seed}"
    check = result.posterior.convergence
    if check is None:
        return f"{text}; independent"
    state = "converged" if check.converged else "NOT CONVERGED"
    return f"{text}; {state} (R-hat {check.r_hat:.3f}, {check.effective_draws:,.0f} effective)"


def _scale(scale: Scale) -> str:
    if not isinstance(scale.prior, Spread):
        return f"fixed at {scale.prior**scale.report_power:.6g}"
    text = repr(scale.prior)
    if scale.tilt:
        text += f" times {scale.name}^{scale.tilt / scale.report_power:g}"
    return f"{text}, with a floor of {number(scale.floor)}" if scale.floor else text


def _bound(bound: Bound) -> str:
    ends = (("at least", bound.low), ("at most", bound.high))
    return " and ".join(f"{words} {end:.12g}" for words, end in ends if math.isfinite(end))
