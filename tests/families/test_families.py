"""Each family against scipy.stats, finite differences and its own random draws."""

import math
import subprocess
import sys
from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import priorwise as pw
from priorwise import families
from priorwise.data.rows import Rows
from tests.oracles import assert_matches, log_rows, quadrature

FAMILIES = [
    families.Gaussian(),
    families.Student(),
    families.Student(1.5),
    families.Laplace(),
    families.LPTN(),
    families.LPTN(0.8),
    families.Binomial(),
    families.Binomial("probit"),
    families.Binomial("cloglog"),
    families.Poisson(),
    families.NegativeBinomial(),
    families.Gamma(),
    families.Beta(),
]
each_family = pytest.mark.parametrize("family", FAMILIES, ids=repr)


def simulated(family, seed=0, count=60):
    generator = np.random.default_rng(seed)
    sized = family.name not in ("poisson", "negative_binomial")
    size = generator.choice([1.0, 1, 3, 12], count) if sized else np.ones(count)
    eta = generator.normal(0, 1.5, count) + (0 if sized else 8) * (np.arange(count) % 5 == 0)
    response = np.clip(family.sample(eta, size, np.array(0.7), generator), -1e30, 1e30)
    return eta + generator.normal(0, 0.5, (3, count)), response, size, np.array([0.3, 0.7, 2.0])


def rows_of(response, x=None, size=1.0):
    ones = np.ones(len(response))
    matrix = np.column_stack([ones] if x is None else [ones, x])
    return Rows(
        matrix, np.asarray(response, float), 0 * ones, size * ones, ones, np.arange(len(ones))
    )


@each_family
@settings(derandomize=True, max_examples=5, deadline=None)
@given(seed=st.integers(0, 10**6))
def test_log_likelihood_matches_scipy(family, seed):
    eta, response, size, scale = simulated(family, seed)
    known = log_rows(family, response, eta, scale[:, None], size)
    found = family.log_likelihood(eta, response, size, scale)
    assert found == pytest.approx(known, rel=1e-7, abs=1e-7)


@each_family
def test_slopes_match_finite_differences(family):
    eta, response, size, scale = simulated(family)

    def outputs(shift=0.0, stretch=0.0):
        given = eta + shift, response, size, np.log(scale) + stretch
        return family.evaluate(*given)

    step = 1e-6
    for which, move in ((1, np.array([step, 0])), (2, np.array([0, step]))):
        known = (outputs(*move)[0] - outputs(*-move)[0]) / (2 * step)
        assert outputs()[which] == pytest.approx(known, rel=1e-5, abs=1e-5)


@each_family
def test_total_normaliser_is_the_weighted_sum_at_any_scale(family):
    _, response, size, _ = simulated(family, count=200)
    frequency, log_scale = np.linspace(0, 3, 200), np.linspace(-127, 127, 1400)
    known = family.normaliser(response, size, log_scale[:, None]) @ frequency
    assert np.isfinite(known).all()
    assert family.total_normaliser(response, size, frequency, log_scale) == pytest.approx(known)


@each_family
def test_draws_follow_the_density(family):
    size = 1.0 if family.name in ("poisson", "negative_binomial") else 4.0
    eta, scale = np.full(40_000, 0.3), np.array(0.8)
    draws = family.sample(eta, np.array(size), scale, np.random.default_rng(0))

    def density(y):
        return np.exp(log_rows(family, y, 0.3, 0.8, size))

    low, high = (0.2, 0.6) if family.share else (0.9, 2.1)
    if not family.discrete:
        known = integrate.quad(density, low, high)[0]
    else:
        known = density(1) + density(2)
    share = np.mean((draws > low) & (draws < high))
    assert abs(share - known) < 4.5 * np.sqrt(known * (1 - known) / len(draws))


@each_family
def test_the_link_inverts_the_mean_and_the_start_is_finite(family):
    eta = np.linspace(-3, 2, 11)
    assert family.link(family.mean(eta)) == pytest.approx(eta, abs=1e-9)
    assert np.isfinite(family.start(*simulated(family)[1:3])).all()


@each_family
def test_no_far_eta_looks_like_a_good_fit(family):
    eta = np.outer([-1, 1], np.geomspace(40, 1e12, 2000)).reshape(-1, 1)
    found = family.log_likelihood(
        eta, np.full(1, 0.5 if family.share else 1), np.full(1, 2.0), np.ones(len(eta))
    )
    assert np.all(found < -5)


@pytest.mark.parametrize("count", [1e6, 1e9, 1e13])
def test_huge_counts_keep_their_digits(count):
    eta = math.log(count) + 2 / math.sqrt(count)
    with localcontext(prec=60):
        y, exact = Decimal(count), Decimal(eta)
        known = float(y * (exact - y.ln()) - exact.exp() + y) - math.log(2 * math.pi * count) / 2
    given = np.array([[eta]]), np.array([count]), np.ones(1), np.array([1e-12])
    tolerance = 1e-6 + 1e-15 * count
    assert families.Poisson().log_likelihood(*given) == pytest.approx(known, abs=1e-6)
    assert families.NegativeBinomial().log_likelihood(*given) == pytest.approx(known, abs=tolerance)


@pytest.mark.parametrize("precision", [1e-8, 1e-2, 1e6, 1e10, 1e16])
def test_the_beta_density_keeps_its_digits_at_any_precision(precision):
    family, mean, scale = families.Beta(), 0.25, np.array([precision**-0.5])
    sd = np.sqrt(mean * (1 - mean) / (1 + precision))
    response, eta = mean + min(sd, 0.1) * np.array([-2.0, 0, 1]), np.full((1, 3), -np.log(3))
    law = stats.beta(mean * precision, (1 - mean) * precision)
    known = np.log((stats.norm(mean, sd) if precision > 1e12 else law).pdf(response))
    found = family.log_likelihood(eta, response, np.ones(3), scale)[0]
    assert found == pytest.approx(known, abs=1e-5)
    draws = family.sample(np.full(4000, eta[0, 0]), np.ones(1), scale, np.random.default_rng(0))
    assert ((draws > 0) & (draws < 1)).all()
    assert abs(draws.mean() - mean) < 4.5 * sd / 4000**0.5
    assert draws.std() == pytest.approx(sd, rel=0.06)


@pytest.mark.parametrize("family", [f for f in FAMILIES if not f.location_scale], ids=repr)
def test_the_expected_information_is_the_scores_variance(family):
    eta, size = np.array([[-1.0, 0.5]]), np.array([1.0, 3.0 if family.share else 1.0])
    known = families.Family.expected_information(family, eta, size, 0.5)
    assert family.expected_information(eta, size, 0.5) == pytest.approx(known, rel=0.02)


def test_the_negative_binomial_tends_to_the_poisson():
    eta, response, size, _ = simulated(families.Poisson())
    found = families.NegativeBinomial().log_likelihood(
        eta, response, size, np.exp([-18, -40, -120])
    )
    assert found == pytest.approx(stats.poisson.logpmf(response, np.exp(eta)), abs=1e-7)


def test_row_weights_fall_with_the_residual():
    z = np.array([0, 1.5, -3, 40])
    assert families.Gaussian().row_weights(z) == pytest.approx(1)
    assert families.Student().row_weights(z) == pytest.approx(np.minimum(1, 5 / (4 + z**2)))
    assert families.Laplace().row_weights(z) == pytest.approx([1, 1 / 1.5, 1 / 3, 1 / 40])
    assert families.LPTN().row_weights(z) == pytest.approx([1, 1, 0.524, 0.0013], abs=1e-3)


@pytest.mark.parametrize(
    ("family", "response", "shown"),
    [
        ("poisson", [3, -1, 4], "-1"),
        ("negative_binomial", [3, 0.5, 4], "0.5"),
        ("gamma", [3, 0, 4], "0"),
        ("binomial", [1, 2, 0], "2"),
        ("beta", [0.5, 1, 0.2], "1"),
    ],
)
def test_a_response_out_of_range_names_its_column_and_row(family, response, shown):
    with pytest.raises(pw.PriorwiseError, match=f"'claims' is {shown} in row 2"):
        families.resolve(family).check(rows_of(response), "claims")


@pytest.mark.parametrize(
    "make",
    [
        lambda: families.resolve("gausian"),
        lambda: families.resolve(["poisson"]),
        lambda: families.Student(0),
        lambda: families.Student(dof=3),
        lambda: families.LPTN(0.5),
        lambda: families.Binomial("log"),
        lambda: families.Binomial(lnk="logit"),
        lambda: families.Poisson(link="identity"),
        lambda: families.Gamma(-1),
        lambda: families.NegativeBinomial(pw.Normal(0, 1)),
        lambda: families.Poisson().check(rows_of([1, 2], size=2.0), "y"),
        lambda: families.Binomial().check(rows_of([1, 2], size=2.5), "y"),
    ],
)
def test_bad_options_are_refused(make):
    with pytest.raises(pw.PriorwiseError):
        make()


@pytest.mark.parametrize("slope", [0, 1e6, 1e10])
@pytest.mark.parametrize("step", [None, 0.5])
def test_the_floor_follows_the_units_and_ignores_outliers_and_slopes(step, slope):
    generator = np.random.default_rng(0)
    x = generator.normal(size=60)
    y = slope * x + generator.normal(size=60)
    y = np.round(y / step) * step if step else y
    x, y = np.append(x, x[:5]), np.append(y, y[:5])
    y[10:13] = 1e15
    floor = families.LPTN().scale_floor(rows_of(y, x))
    assert 1e-5 < floor < 0.3
    assert families.LPTN().scale_floor(rows_of(1000 * y, x)) == pytest.approx(
        1000 * floor, rel=0.01
    )
    assert families.Student().scale_floor(rows_of(y, x)) == 0


@pytest.mark.parametrize("family", ["lptn", "student"])
@pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")
def test_rounded_rows_do_not_collapse_sigma(family):
    data = pd.DataFrame({"y": [3.0] * 88 + [2, 4] * 6, "x": np.arange(100) % 7})
    assert pw.fit("y ~ x", data, family=family, seed=1).draws["sigma"].min() > 0.25


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")
def test_duplicated_rows_do_not_collapse_sigma(copies):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["x", "y"])
    data = pd.concat([data] * copies + [data[:4]])
    assert pw.fit("y ~ x", data, family="lptn", seed=1).draws["sigma"].min() > 0.2


_LINKS = sm.families.links
PEERS = {
    families.Binomial(): sm.families.Binomial(),
    families.Binomial("probit"): sm.families.Binomial(_LINKS.Probit()),
    families.Binomial("cloglog"): sm.families.Binomial(_LINKS.CLogLog()),
    families.Poisson(): sm.families.Poisson(),
    families.NegativeBinomial(): sm.families.NegativeBinomial(alpha=0.36),
    families.Gamma(): sm.families.Gamma(_LINKS.Log()),
    families.Gaussian(): sm.families.Gaussian(),
}


@pytest.mark.parametrize("family", [*PEERS, families.Student()], ids=repr)
def test_many_rows_agree_with_statsmodels(family):
    from statsmodels.miscmodels.tmodel import TLinearModel

    generator = np.random.default_rng(1)
    x = sm.add_constant(generator.normal(size=2000))
    y = family.sample(x @ [0.3, 0.5], np.ones(2000), np.array(0.6), generator)
    if family in PEERS:
        known = sm.GLM(y, x, PEERS[family]).fit()
    else:
        known = TLinearModel(y, x, fix_df=4).fit(method="bfgs", disp=False)
    found = pw.fit("y ~ x", pd.DataFrame({"x": x[:, 1], "y": y}), family=family, seed=1).summary()
    assert np.all(np.abs(found["mean"][:2] - known.params[:2]) < 0.15 * known.bse[:2])
    assert list(found["sd"][:2]) == pytest.approx(known.bse[:2], rel=0.1)
    if family.scale_name:
        assert abs(found["mean"][family.scale_name] - 0.6) < 4 * found["sd"][family.scale_name]


@pytest.mark.slow
def test_laplace_errors_match_quadrature_on_many_rows():
    """Its likelihood is rough on the scale of an error, so a classical fit is no close guide."""
    generator = np.random.default_rng(1)
    data = pd.DataFrame({"x": generator.normal(size=1000)})
    data["y"] = 0.5 * data.x + 0.6 * generator.laplace(size=1000)
    known = quadrature(data, ["x"], family="laplace")
    assert_matches(pw.fit("y ~ 0 + x", data, family="laplace", draws=2500, seed=1).draws, known)


def test_a_second_process_compiles_no_kernel():
    script = """
from priorwise import families
from priorwise.numerics import compiler, rows
names = "gaussian lptn binomial poisson negative_binomial gamma".split()
kernels = [families.resolve(name).kernel for name in names]
print(sum(compiler.callback(kernel, rows._SIGNATURE).cache_hits for kernel in kernels))
"""
    outputs = [subprocess.check_output([sys.executable, "-c", script]) for _ in range(2)]
    assert int(outputs[1]) == 6
