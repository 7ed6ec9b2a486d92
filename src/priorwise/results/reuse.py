"""A posterior as the next study's priors.

A correlated normal is a product of independent ones: on the first quantity, on the second less its
regression on the first, and so on. Each of those becomes a belief, which can be set aside alone.
"""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy import linalg

from priorwise import priors
from priorwise.data.columns import listing
from priorwise.errors import PriorwiseError, warn
from priorwise.families.hazards import LearnedBaseline
from priorwise.model.assign import Keys
from priorwise.model.averages import calls_in, curved_places
from priorwise.model.carried import carried, codings_of
from priorwise.model.effects import effect_roots
from priorwise.model.keys import CONSTANT, combination, dense, match, quote
from priorwise.model.predictors import predictor_of_terms
from priorwise.numerics.arrays import Floats
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors import Belief, Beta, LogNormal, Mixture, Prior
from priorwise.priors.leaves import Compound
from priorwise.results.curves import typical_values
from priorwise.results.predictive_prior import robust_prior
from priorwise.results.quantities import reader_of
from priorwise.results.relearned import relearned_columns
from priorwise.results.result import Result

MOST_QUANTITIES = 300
# The correlation that rounding a key's number may leave: below Monte Carlo error, or next to none.
_ROUNDING, _EXACT_ROUNDING = 1e-3, 1e-9


def as_prior(
    result: Result, keys: Any, tails: Any, discount: float, new_group: Any, label: str | None
) -> dict[str, Any]:
    """Beliefs whose normal cores multiply to the posterior's mean and covariance.

    A curve's parameter gets a prior of its own, so its ties to the rest are given up.
    """
    if isinstance(discount, bool) or not isinstance(discount, Real) or not 0 <= discount < 1:
        raise PriorwiseError(
            "discount is the share of the information to give up, from 0 (none) to below 1; it is "
            f"{discount!r}."
        )
    new_group = False if new_group is None else new_group
    shaped = _is_mixture(tails) or (tails is None and new_group is not False)
    template = _template("lptn" if shaped or tails is None else tails)
    keys, shaping = _curve_priors(result, keys, discount)
    if shaping and keys == []:
        return shaping
    (weights, calls), roots = _quantities(result, keys), _between_groups(result, new_group)
    mean, root = _moments(result, weights, values := _values(result, weights, calls))
    between = [_mean_root(own) @ carriers @ weights.T for own, carriers in roots]
    root = np.linalg.qr(np.vstack([root.T, *between]), "r").T / np.sqrt(1 - discount)
    sd, spread = np.abs(np.diag(root)), np.linalg.norm(root, axis=1)
    steps = linalg.solve_triangular(root / np.diag(root), np.eye(len(sd)), lower=True)
    exact = result.posterior.exact is not None and template.shape.normal
    rounding = _EXACT_ROUNDING if exact else _ROUNDING
    beliefs, names, codings = {}, result.model.names, codings_of(result.design)
    plain = np.isin(np.arange(len(steps)), [*calls], invert=True)  # an at(...) names its levels
    for at, step in enumerate(steps):
        places = -np.floor(np.log10(rounding * sd[at] / spread[:at]))
        step[:at] = [round(x, int(n)) for x, n in zip(step[:at].tolist(), places, strict=True)]
        written = (names[c] for c in np.flatnonzero((step * plain) @ weights))
        key = _key(names, step[: at + 1], weights, calls)
        key = carried(key, {name: codings.get(name, {}) for name in written})
        belief = template.replace(loc=step @ mean, scale=sd[at], label=label)
        own = step @ weights, values @ step
        beliefs[key] = _in_its_shape(result, *own, roots, belief) if shaped else belief
    return beliefs | shaping


def _curve_priors(result: Result, keys: Any, discount: float) -> tuple[Any, dict[str, Prior]]:
    """The other keys; and for these, laws with the mean and sd of each one's log or log odds."""
    model, found = result.model, dict[str, Prior]()
    own = {model.hyperparameters[at].name: at for t in model.curves for at in t.scales if at >= 0}
    if keys is not None and own:
        keys = keys if isinstance(keys, list | tuple) else [keys]
        asked = {match(key, own) for key in keys}
        keys = [key for key in keys if not match(key, own)]
        own = {name: at for name, at in own.items() if name in asked}
    for name, at in own.items():
        transform = model.hyperparameters[at].transform
        values = TRANSFORMS[transform].unconstrain(result.posterior.hyperparameters[..., at])
        mean, sd = float(values.mean()), float(values.std() / np.sqrt(1 - discount))
        shared = transform == "logit"
        found[name] = Beta(1, 1).replace(loc=mean, scale=sd) if shared else LogNormal(mean, sd)
    return keys, found


def _is_mixture(tails: Any) -> bool:
    return tails is Mixture or (isinstance(tails, str) and tails.lower() == "mixture")


def _in_its_shape(
    result: Result, weights: Floats, draws: Floats, roots: list[tuple[Floats, Floats]], like: Belief
) -> Mixture:
    """The robust mixture for one key, whose informative part has this belief's loc and scale."""
    variances = [np.square(carriers @ weights @ own).sum(axis=-1) for own, carriers in roots]
    between = np.sqrt(sum(variances, np.zeros(len(draws))))
    scale = float(typical_values(result)[0])
    return robust_prior(result.model, weights, draws, between, like, scale)


def _mean_root(roots: Floats) -> Floats:
    """R such that R'R is the mean of the covariances that have these roots."""
    stacked = roots.mT.reshape(-1, roots.shape[1]) / np.sqrt(len(roots))
    return np.asarray(np.linalg.qr(stacked, "r"))


def _template(tails: Any) -> Belief:
    kinds = {
        name.lower(): kind
        for name in priors.__all__
        if isinstance(kind := getattr(priors, name), type)
        and issubclass(kind, Belief)
        and kind is not Belief
        and not issubclass(kind, Compound)
    }
    chosen = kinds.get(tails.lower().replace("_", "")) if isinstance(tails, str) else tails
    if isinstance(chosen, type) and chosen in kinds.values():
        return chosen(0, 1)
    if isinstance(chosen, Belief) and not isinstance(chosen, Compound):
        return chosen.replace(per_sigma=False, correct_trace=False)
    raise PriorwiseError(
        f"tails must be one of 'mixture', {', '.join(map(repr, kinds))}, or a symmetric belief to "
        f"copy the shape of, such as Student(0, 1, df=7); it is {reprlib.repr(tails)}."
    )


def _quantities(result: Result, keys: Any) -> tuple[Floats, dict[int, str]]:
    """A row of weights for each, and by row the keys that hold at(...)."""
    reader = Keys(result.design, prepared=result.prepared)
    found: list[dict[int, float]] = []
    width, calls = len(result.model.names), dict[int, str]()
    if keys is None:
        found = [{at: 1.0} for at in _usual_columns(result, reader)]
    for key in [] if keys is None else keys if isinstance(keys, list | tuple) else [keys]:
        read = reader.read(key) if isinstance(key, str) else ""
        if not isinstance(read, str) and calls_in(key, result.design, result.model.names):
            if CONSTANT in read:
                raise PriorwiseError(
                    f"{key} holds this study's offsets, which the next will not share. Set their "
                    "columns so that they are zero, as in at(arm='placebo', years=1)."
                )
            calls[len(found)] = key.strip()
        found += [{at: 1.0} for at in reader.columns(key)] if isinstance(read, str) else [read]
    if not 0 < len(found) <= MOST_QUANTITIES:
        raise PriorwiseError(
            f"as_prior carries 1 to {MOST_QUANTITIES} quantities, not {len(found):,}. "
            "Name those that matter with keys=."
        )
    weights = np.array([dense(terms, width) for terms in found])
    own = np.delete(weights, [*_through_curves(result, weights, calls)], axis=0)
    unit = np.fmax(np.abs(weights).max(axis=0), 1e-300)
    _check_rank(own / unit)
    return weights, calls


def _usual_columns(result: Result, reader: Keys) -> list[int]:
    """Those that mean the same in the next fit. Intercepts are last, so no slope involves one."""
    model = result.model
    last = [int(each.columns[0]) for each in model.predictors[::-1] if each.intercept]
    hidden = reader.penalised.union(model.logarithms.values(), *(s.drifts for s in model.history))
    if isinstance(model.family, LearnedBaseline):  # which is laid out by these rows
        hidden.update([*last, *model.ancillary])
    if lost := sorted(relearned_columns(result) - hidden):
        warn(
            f"as_prior leaves out {listing([model.names[at] for at in lost])}: the next fit would "
            "learn its own centres, scales or knots, and so mean something else by them. Write the "
            "constants out, as in scale(x, center=50, scale=10), or name what to carry with keys=."
        )
    order = [*(at for at in range(len(model.names)) if at not in last), *last]
    return [at for at in order if at not in hidden and at not in lost]


def _check_rank(rows: Floats) -> None:
    if len(rows) and np.linalg.matrix_rank(rows) < len(rows):
        raise PriorwiseError("Some of the keys repeat or follow from the others. Leave those out.")


def _through_curves(result: Result, weights: Floats, calls: dict[int, str]) -> dict[int, str]:
    """The keys with at(...) whose weights follow a curve, and so hold only at its reference."""
    curved = [*curved_places(result.design)]
    return {at: key for at, key in calls.items() if weights[at, curved].any()}


def _values(result: Result, weights: Floats, calls: dict[int, str]) -> Floats:
    """(draws, quantities)."""
    values = result.posterior.coefficients.reshape(-1, weights.shape[1]) @ weights.T
    if curved := _through_curves(result, weights, calls):
        for at, key in curved.items():
            values[:, at] = reader_of(result).quantity(key).margin(result.draws).ravel()
        _check_rank(values[: 10 * len(weights)].T / np.abs(values).max(axis=0)[:, None])
    return values


def _moments(result: Result, weights: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The quantities' posterior means, and a square root of their covariance."""
    exact, count = result.posterior.exact, len(weights)
    if len(values) <= count * (1 if exact else 10):
        raise PriorwiseError(
            f"{len(values):,} draws cannot give the correlations of {count} quantities. Fit with "
            "more draws, or name fewer with keys=."
        )
    mean = values.mean(axis=0)
    root = np.transpose(np.linalg.qr(values - mean, "r")) / np.sqrt(len(values) - 1)
    if exact is None:
        return mean, root
    # Covariances from the variances of sums, in a basis where no digits cancel.
    white = linalg.solve_triangular(root, weights, lower=True)
    sums = np.array([exact.linear(white + row).sd ** 2 for row in white])
    if not np.isfinite(sums).all():
        raise PriorwiseError(
            "The posterior has too few rows behind it to have a variance. Give sigma a proper "
            "prior, such as HalfNormal(1), or fit the rows together with the next study's."
        )
    own = np.diag(sums) / 4
    return exact.linear(weights).mean, root @ np.linalg.cholesky((sums - own - own[:, None]) / 2)


def _between_groups(result: Result, new_group: Any) -> list[tuple[Floats, Floats]]:
    """For each set of a new group's effects: each draw's root of their covariance, and carriers."""
    roots: list[tuple[Floats, Floats]] = []
    factors = [group.factor for group in result.layout.groups]
    if new_group is False:
        return roots
    asked = factors if new_group is True else np.ravel(new_group).tolist()
    wanted = {match(name, factors) for name in asked}
    if not wanted or None in wanted:
        cure = f"Name one of {sorted(set(factors))}" if factors else "Fit a term like (1 | study)"
        raise PriorwiseError(f"new_group={new_group!r} matches no group effects. {cure}.")
    for terms, root in effect_roots(result.model, result.posterior.hyperparameters):
        # A new school has new classes, as in school:class.
        if any(set(str(name).split(":")) <= set(factors[terms[0]].split(":")) for name in wanted):
            carriers = np.array([_carrier(result, term) for term in terms])
            roots.append((root.reshape(-1, *root.shape[-2:]), carriers))
    return roots


def _carrier(result: Result, term: int) -> Floats:
    """The change in the coefficients that does what one unit of this term's effect does."""
    model, group = result.model, result.layout.groups[term]
    column, change = group.prefix + group.slope, np.zeros(len(model.names))
    if name := match(column, model.names):
        return dense({model.names.index(name): 1.0}, len(change))
    if result.design.title and (name := match(group.slope, result.layout.terms)):
        # The first category's effect moves all the others' coefficients the opposite way.
        return dense(dict.fromkeys(result.layout.terms[name], -1.0), len(change))
    if group.slope == "Intercept" and (shift := model.family.ancillary_shift):
        return dense(dict.fromkeys(model.ancillary, -shift), len(change))
    if (rows := model.rows) is not None:  # as where a factor is coded in two ways
        number, value = predictor_of_terms(rows)[term], rows.all_groups[term].value
        matrix = (rows, *rows.further)[number].matrix
        change[model.predictors[number].columns] = own = np.linalg.lstsq(matrix, value)[0]
        if np.linalg.norm(matrix @ own - value) < _EXACT_ROUNDING * np.linalg.norm(value):
            return change
    raise PriorwiseError(
        f"The effects of ({group.name}) vary around no coefficient that could carry them. "
        f"Add {column} to the formula."
    )


def _key(names: Sequence[str], step: Floats, weights: Floats, calls: dict[int, str]) -> str:
    """step @ weights. An at(...) stays one, so that it names its arm under any reference level."""
    last = len(step) - 1
    if not any(step[at] for at in calls if at <= last):
        return _written(names, step @ weights[: last + 1], weights[last])
    parts = [calls.get(at) or _written(names, weights[at], weights[at]) for at in range(last + 1)]
    others = (
        f" {'-+'[x > 0]} {abs(x):.15g}*({parts[at]})"
        for at, x in enumerate(step[:-1].tolist())
        if x
    )
    return parts[last] + "".join(others)


def _written(names: Sequence[str], weights: Floats, first: Floats) -> str:
    """A key, with the quantity's own coefficients first, and backticks only if they are needed."""
    columns = sorted(np.flatnonzero(weights).tolist(), key=lambda column: not first[column])
    for spell in (str, quote):
        terms = (
            f"{'-' if weights[at] < 0 else '+'} "
            + ("" if abs(weights[at]) == 1 else f"{abs(weights[at]):.15g}*")
            + spell(names[at])
            for at in columns
        )
        text = " ".join(terms).removeprefix("+ ")
        try:
            if np.allclose(combination(names, text)[0], weights, 1e-12, 0):
                break
        except PriorwiseError:
            continue
    return text
