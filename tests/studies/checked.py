"""Studies and quick fits that the tests of the checks share."""

import numpy as np

import priorwise as pw
from benchmarks import checks as cases

QUICK = {"draws": 250, "chains": 2, "seed": 1}


def made(study, seed=0, **options):
    return study(np.random.default_rng(seed), **options)


def fitted(study, **changes):
    formula, data, options = study
    return pw.fit(formula, data, **QUICK | options | changes)


def failed(fit):
    table = fit.check()
    return table.remedy[~table.passed].to_dict()


def words(fit):
    return " ".join(str(fit).split())


PANEL = made(cases.panel, units=30, times=25, correlation=0.8)
SERIES = made(cases.correlated, rows=300)


def believing(study, errors, kind=pw.Normal):
    """With a tight belief about x, this many of the model's standard errors from the data."""
    row = fitted(study).summary().loc["x"]
    return fitted(study, priors={"x": kind(row["mean"] + errors * row["sd"], row["sd"] / 10)})
