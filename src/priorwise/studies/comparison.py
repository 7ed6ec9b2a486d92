"""Several fits to the same rows, side by side."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

import numpy as np
import pandas as pd
from scipy import special

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.censoring import ends
from priorwise.inference.importance.prior import check_prior, flat_columns
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.priors import Jeffreys, Spread
from priorwise.results.pointwise import fitted_rows
from priorwise.results.result import Result
from priorwise.studies.evidence import Evidence
from priorwise.studies.loo import Loo, total

_BOOTSTRAPS = 20_000


def check_comparable(results: Mapping[Hashable, Result]) -> None:
    """Refuse fits whose densities are not of the same observations."""
    (name, first), *others = results.items()
    rows = fitted_rows(first)
    for other_name, other in others:
        theirs, pair = fitted_rows(other), f"{name!r} and {other_name!r}"
        if not np.array_equal(rows.position, theirs.position):
            raise PriorwiseError(
                f"{pair} were fitted to different rows ({len(rows.position):,} and "
                f"{len(theirs.position):,} of them), so they cannot be compared. Drop the rows "
                "that either model lacks from the data, and fit both to that one table."
            )
        if not _same_response(first, other):
            raise PriorwiseError(
                f"{pair} have different responses ({first.design.response} and "
                f"{other.design.response}), so they cannot be compared. Fit both to the same "
                'values in the same order; family="gamma" can stand in for taking logarithms.'
            )
        if not np.array_equal(_multiples(first), _multiples(other)):
            raise PriorwiseError(
                f"{pair} have different freq_weights or trials, so they describe different data. "
                "Give both the same."
            )
        if np.any(_atoms(first.model.family, rows) != _atoms(other.model.family, rows)):
            raise PriorwiseError(
                f"Of {pair}, one gives probabilities of counts or zeros and the other densities, "
                "so they cannot be compared. Use two count families, two hurdles, or two "
                "continuous ones."
            )


def by_loo(loos: Mapping[Hashable, Loo]) -> pd.DataFrame:
    """A row for each fit, best first."""
    names = sorted(loos, key=lambda name: -loos[name].elpd)
    tables = [loos[name].pointwise for name in names]
    frequency = tables[0]["frequency"].to_numpy()
    elpd = np.array([table["elpd"].to_numpy() for table in tables])
    differences = np.array([total(row - elpd[0], frequency) for row in elpd])
    columns = {
        "elpd": [loos[name].elpd for name in names],
        "se": [loos[name].se for name in names],
        "p_loo": [loos[name].p_loo for name in names],
        "elpd_diff": differences[:, 0],
        "diff_se": differences[:, 1],
        "unreliable_rows": [len(loos[name].unreliable) for name in names],
        "pseudo_bma_weight": _pseudo_bma(elpd - elpd[0], frequency),
        "stacking_weight": _stacking(elpd, frequency),
    }
    return pd.DataFrame(columns, pd.Index(names, name="model", tupleize_cols=False))


def by_evidence(
    results: Mapping[Hashable, Result], evidence: Callable[[Hashable], Evidence]
) -> tuple[Floats, Floats, list[str]]:
    """Log Bayes factors against the best, and their errors; or NaN, with each fit's reason."""
    blank, reasons = np.full(len(results), np.nan), dict.fromkeys(results, "")

    def attempt(step: Callable[[Hashable], str]) -> bool:
        for name in results:
            try:
                reasons[name] = step(name)
            except PriorwiseError as error:
                reasons[name] = str(error)
        return not any(reasons.values())

    first = next(iter(results))

    def screen(name: Hashable) -> str:
        check_prior(results[name].model)
        if _arbitrary_parts(results[name]) == _arbitrary_parts(results[first]):
            return ""
        return (
            f"Its flat or default prior on the intercept or sigma is not that of {first!r}, so "
            "their Bayes factor would be arbitrary. Give both the same, or proper ones."
        )

    if not (attempt(screen) and attempt(lambda name: evidence(name).caveat)):
        return blank, blank, list(reasons.values())
    value, mcse = np.array([(evidence(name).value, evidence(name).mcse) for name in results]).T
    errors = np.hypot(mcse, mcse[value.argmax()])
    errors[value.argmax()] = 0
    return value - value.max(), errors, list(reasons.values())


def _arbitrary_parts(result: Result) -> tuple[object, ...]:
    """The priors whose constants mean nothing, and so must cancel."""
    model, sigma = result.model, result.model.hyperparameters[0]
    flat = flat_columns(model)

    def limits(column: int) -> list[tuple[float, float]]:
        return [(bound.low, bound.high) for bound in model.bounds if bound.column == column]

    level: object = None
    default = model.intercept and any(site.default and site.weights[0] for site in model.sites)
    if 0 in flat or default:
        on_eta = tuple(model.family.main.mean(np.array([-1.0, 2.0])))  # the same link
        level = (0 in flat, on_eta, limits(0))
    parts: list[object] = [level]
    if isinstance(sigma.prior, Spread) and not sigma.prior.proper:
        parts.append((sigma.name, sigma.prior, sigma.tilt, []))
    for predictor in model.further:  # flat on log sigma is Jeffreys's prior
        if predictor.intercept and (first := predictor.columns[0]) in flat:
            parts.append((predictor.name, Jeffreys(), 0.0, limits(first)))
    return tuple(parts)


def _same_response(one: Result, other: Result) -> bool:
    """Categories are matched by name, whatever their order."""
    own, theirs = (fitted_rows(result).response for result in (one, other))
    if one.design.levels and other.design.levels:
        names, others = np.array(one.design.levels), np.array(other.design.levels)
        return np.array_equal(names[own.astype(int)], others[theirs.astype(int)])
    return np.allclose(ends(own), ends(theirs), 1e-12, 0)


def _multiples(result: Result) -> Floats:
    """How many times each row counts, and its trials."""
    rows = fitted_rows(result)
    return np.array([rows.frequency, rows.size**result.model.family.has_trials])


def _atoms(family: Family, rows: Rows) -> Booleans:
    """The rows that get a probability. A family of one's own may not say that it counts."""
    ones = np.ones(8)
    responses = family.main.sample(0 * ones, ones, ones, np.random.default_rng(0))
    return family.atoms(rows.response) | np.all(responses % 1 == 0)


def _pseudo_bma(differences: Floats, frequency: Floats) -> Floats:
    """exp(elpd), normalised, and averaged over the normal error of the differences."""
    totals = differences @ frequency
    centred = differences - totals[:, None] / frequency.sum()
    covariance = (centred * frequency) @ centred.T
    generator = np.random.default_rng(0)
    noise = generator.multivariate_normal(0 * totals, covariance, _BOOTSTRAPS, "ignore")
    return special.softmax(totals + np.vstack([noise, -noise]), axis=1).mean(axis=0)


def _stacking(elpd: Floats, frequency: Floats) -> Floats:
    """The mixture of the fits' predictions that has the highest elpd."""
    from scipy.optimize import minimize

    density, count = np.exp(elpd - elpd.max(axis=0)), len(elpd)
    share = frequency / frequency.sum()

    def loss(weights: Floats) -> tuple[float, Floats]:  # at its least, the weights sum to one
        mixed = weights @ density
        return weights.sum() - share @ np.log(mixed), 1 - density @ (share / mixed)

    start, limits = np.full(count, 1 / count), [(1e-12, None)] * count
    options = {"ftol": 1e-15, "gtol": 1e-10}
    weights = minimize(loss, start, jac=True, bounds=limits, options=options).x
    weights[weights < 1e-9] = 0
    return weights / weights.sum()
