"""What a failed check does to the verdicts on beliefs."""

import numpy as np
import pytest

import priorwise as pw
from benchmarks import checks as cases
from priorwise.studies.verdicts import Evidence, verdict
from tests.studies.checked import believing, failed, made, words


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ar, 100 rows", "ar, panel with C(store)", "counts, quadratic"])
def test_a_wrong_model_is_spoken_of_and_true_beliefs_are_not_blamed(name):
    check, study = cases.WRONG[name]
    counts = cases.tally(study, 200, beliefs=True, seed=1)
    assert counts[check] >= 190
    assert counts["blamed"] <= 10


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "unclear"),
        ({"pull": 2}, "unclear"),
        ({"sd_ratio": 1.2, "kept": 0.5}, "unclear"),
        ({"p_widened": 0.0099}, "set aside"),
        ({"p_widened": np.nan}, "set aside"),
        ({"rival_kept": 0.9}, "set aside"),
        ({"p_value": 0.5, "kept": 0.5, "rival_kept": 0.5, "p_widened": 0.7}, "undecided"),
        ({"p_value": 0.02, "p_widened": 0.099}, "strained"),
        ({"p_value": 0.02, "p_widened": 0.1}, "unclear"),
        ({"p_value": 0.5, "p_widened": 0.7}, "agrees"),
    ],
)
def test_the_rule_for_unclear(changes, expected):
    evidence = Evidence(0.001, 0.05, 0.1, 1.0, 1.0, None, p_widened=0.01)
    assert verdict(evidence._replace(**changes)) == expected


@pytest.mark.parametrize("errors", [12, 300])
def test_a_belief_that_is_wrong_beyond_the_widening_is_still_blamed(errors):
    fit = believing(made(cases.correlated, rows=300, of_x=0), errors)
    assert list(fit.conflicts().verdict) == ["overrides data"]
    assert list(failed(fit)) == ["autocorrelation"]  # which the belief's residuals would hide
    assert "even allowing for the autocorrelation" in words(fit)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_residuals_of_a_wrong_belief_do_not_excuse_it(family):
    x, generator = np.sin(np.arange(200) / 15), np.random.default_rng(0)
    y = pw.families.resolve(family).sample(1 + x, np.ones(200), np.ones(1), generator)
    fit = believing(("y ~ x", {"x": x, "y": y}, {"family": family}), -15)
    assert np.corrcoef(fit.residuals()[1:], fit.residuals()[:-1])[0, 1] > 0.3
    assert not failed(fit)
    assert list(fit.conflicts().verdict) == ["overrides data"]
    assert "The model passed its checks for autocorrelation" in fit.to_dict()["warnings"][0]
