"""Responses whose rounding error is larger than sigma, or far smaller than the other rows'."""

import numpy as np
import pytest

import priorwise as pw

GENERATOR = np.random.default_rng(1)
X = GENERATOR.normal(size=60)
Y = 1 + X + GENERATOR.normal(size=60)

pytestmark = pytest.mark.filterwarnings("error")


def means(y, family):
    return pw.fit("y ~ x", {"x": X, "y": y}, family=family, seed=1).summary()["mean"].to_numpy()


@pytest.mark.parametrize("family", ["lptn", "student", "laplace"])
@pytest.mark.parametrize("unit", [1e35, 1e-35])
def test_the_responses_unit_changes_nothing(family, unit):
    assert means(unit * Y, family) / unit == pytest.approx(means(Y, family), abs=0.03)


@pytest.mark.parametrize("family", ["lptn", "student"])
def test_a_response_of_1e35_is_only_an_outlier(family):
    far, near = (means(np.append(Y[:-1], outlier), family) for outlier in (1e35, 1e6))
    assert far == pytest.approx(near, abs=0.03)


@pytest.mark.parametrize("unit", [1e16, 1e25, 1e35, 1e60])
def test_a_response_far_beyond_the_prior_on_sigma_is_refused(unit):
    with pytest.raises(pw.PriorwiseError, match="units"):
        pw.fit("y ~ x", {"x": X, "y": unit * Y}, sigma=pw.HalfNormal(1))


def test_a_response_well_beyond_the_prior_on_sigma_is_still_exact():
    """The density exp(-RSS / (2 sigma²) - sigma² / 2) peaks where sigma⁴ = RSS."""
    fit = pw.fit("y ~ x", {"x": X, "y": 1e12 * Y}, sigma=pw.HalfNormal(1), seed=1)
    squares = np.polyfit(X, 1e12 * Y, 1, full=True)[1][0]
    assert fit.draws["sigma"].mean() == pytest.approx(squares**0.25)


def test_counts_from_zero_to_a_million_are_reached_under_a_horseshoe():
    x = np.random.default_rng(2).normal(size=(20, 4))
    data = dict(zip("abc", (x[:, :3] + x[:, 3:]).T, strict=True))
    slope = 13.5 / data["b"].max()
    data["y"] = np.random.default_rng(2).poisson(np.exp(0.3 + slope * data["b"]))
    fit = pw.fit("y ~ a + b + c", data, family="poisson", priors=pw.Horseshoe(), seed=1)
    assert fit.draws["b"].mean() == pytest.approx(slope, abs=0.1)
