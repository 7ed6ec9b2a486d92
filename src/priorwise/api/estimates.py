"""`from_estimates`: another tool's results and priors in; a `Fit` out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from priorwise.api.boundary import public
from priorwise.api.fit import FEWEST_DRAWS, check_size, sampled
from priorwise.api.fitted import Fit
from priorwise.api.options import choose_seed, refuse_unknown, whole_number
from priorwise.data.design.design import named_design
from priorwise.data.estimates.given import INTERCEPTS, Given, aligned
from priorwise.data.estimates.sources import Found, find
from priorwise.data.prepare import Prepared
from priorwise.errors import PriorwiseError
from priorwise.families.estimated import Estimated
from priorwise.inference.approximated import triangle_of
from priorwise.model.approximation import Approximation
from priorwise.model.build import build_model
from priorwise.present.words import count
from priorwise.priors import checks

_APART = "Only standard errors were given, so the estimates are taken to be uncorrelated."


@public
def from_estimates(
    estimates: Any,
    covariance: Any = None,
    *,
    se: Any = None,
    df: float | None = None,
    priors: Any = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    ratio: str | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    jobs: int | None = None,
    **unknown: Any,
) -> Fit:
    """Combine another tool's estimates with beliefs. Their likelihood is taken to be normal.

    Args:
        estimates: A Series or a mapping; a table, or its file, with the columns `term`, `estimate`
            and `se`; or a fitted statsmodels or lifelines model.
        covariance: Theirs, as a table or its file. Labels are matched to the estimates' names.
        se: Their standard errors, in place of a covariance. They then count as uncorrelated.
        df: The degrees of freedom of Student's tails. A statsmodels result brings its own.
        priors: As for `fit`, as are `bounds`, `draws`, `chains`, `seed` and `jobs`. The default is
            flat.
        ratio: Such as `"hazard ratio"`, if the estimates are its logarithms.

    Raises:
        PriorwiseError: For anything that the caller can mend, with the cause and the cure.
    """
    refuse_unknown(from_estimates, unknown)
    found = find(estimates, covariance, se)
    given = aligned(found.estimates, found.covariance, found.se)
    law = _approximation(given, found.df if df is None else df)
    options = {"df": df, "priors": priors, "bounds": bounds, "ratio": ratio}
    options |= {"draws": draws, "chains": chains, "seed": seed}
    return refit_estimates(_prepared(given, found, law), law, options)


def refit_estimates(prepared: Prepared, law: Approximation, options: Mapping[str, Any]) -> Fit:
    """The fit of estimates that have been read, under the options of `from_estimates`."""
    draws = whole_number("draws", options["draws"], FEWEST_DRAWS)
    chains, seed = whole_number("chains", options["chains"], 1), choose_seed(options["seed"])
    check_size(prepared, draws, chains)
    family = Estimated(checks.text(options["ratio"], "ratio"))
    model = build_model(prepared, family, priors=options["priors"], bounds=options["bounds"])
    if any(scale.rule == "cv" for scale in model.hyperparameters):
        raise PriorwiseError("Ridge('cv') needs rows. Use Ridge() or Ridge('empirical_bayes').")
    arguments = {name: value for name, value in options.items() if name != "seed"}
    arguments |= {"draws": draws, "chains": chains}
    return sampled(prepared, replace(model, approximation=law), seed, arguments)


def _approximation(given: Given, df: Any) -> Approximation:
    df = (
        np.inf
        if df is None or (isinstance(df, float) and df == np.inf)
        else checks.number(df, "df", 0)
    )
    if df < 1:
        raise PriorwiseError(f"df must be 1 or more, not {df:g}. Leave it out for normal tails.")
    table = np.column_stack([np.diag(1 / given.se), given.values / given.se])
    lower = np.linalg.cholesky(given.correlation)
    return Approximation(linalg.solve_triangular(lower, table, lower=True), df)


def _prepared(given: Given, found: Found, law: Approximation) -> Prepared:
    """With no columns to measure, shrinkage priors standardise by the standard errors."""
    title = count(len(given.names), "estimate") + f" from {found.origin}" * bool(found.origin)
    design = named_design(title, given.names, given.names[0] in INTERCEPTS)
    notes = (*found.notes, *[_APART] * (found.covariance is None and len(given.names) > 1))
    return Prepared(design, None, triangle_of(law), 0, 0, 0 * given.se, 1 / given.se, notes)
