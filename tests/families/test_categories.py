"""Ordered and unordered categories: their likelihoods, posteriors and default priors."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.families import Categorical, Ordinal
from priorwise.inference.plan import using
from tests.oracles import LIMIT, Marginal, assert_matches, log_standard, misses

LAWS = {"logit": stats.logistic, "probit": stats.norm}


def table(*counts, levels=(1, 2, 3)):
    """A row for each level at x = 0, 1 and so on, with its count in w."""
    cells = [(x, *cell) for x, own in enumerate(counts) for cell in zip(levels, own, strict=True)]
    return pd.DataFrame(cells, columns=["x", "y", "w"])


def marginals(log_density, **axes):
    """Of a density on a grid that is even in the axes' own coordinates."""
    mass = special.softmax(log_density)
    sums = (np.moveaxis(mass, at, 0).reshape(mass.shape[at], -1).sum(1) for at in range(mass.ndim))
    return {name: Marginal(v.ravel(), m) for (name, v), m in zip(axes.items(), sums, strict=True)}


@cache
def sample(rows=150, groups=6):
    generator = np.random.default_rng(2)
    data = pd.DataFrame({"x": generator.normal(size=rows), "z": generator.normal(size=rows)})
    data = data.assign(f=generator.choice([*"pqr"], rows), g=np.arange(rows) % groups)
    effects = generator.normal(0, 0.8, (groups, 3))[data.g]
    utility = np.outer(data.x, [0, 1, -0.7]) + effects + generator.gumbel(size=(rows, 3))
    data["mode"] = np.array(["bus", "car", "rail"])[utility.argmax(1)]
    latent = data.x + effects[:, 0] + generator.logistic(size=rows)
    return data.assign(grade=np.digitize(latent, [-1, 0, 1.5]))


def assert_alike(one, other):
    """Two arrays (chains, draws, quantities) of one posterior, if a fifth of the draws count."""
    one, other = (np.reshape(each, (-1, each.shape[-1])) for each in (one, other))
    error = np.sqrt(5 / len(one) + 5 / len(other))
    assert np.all(np.abs(one.mean(0) - other.mean(0)) < LIMIT * error * one.std(0))
    assert np.all(np.abs(np.log(one.std(0) / other.std(0))) < LIMIT * error)


def draws_of(fit):
    return np.stack(list(fit.draws.values()), axis=-1)


@pytest.mark.parametrize(
    "family",
    [
        Ordinal(levels=range(5)),
        Ordinal("probit", levels=range(5)),
        Ordinal(levels=range(2)),
        Categorical(range(4), formulas=3),
        Categorical(range(4), formulas=4),
    ],
    ids=repr,
)
@pytest.mark.parametrize("spread", [1, 8, 900])
def test_the_kernel_is_the_textbook_probability_with_its_derivatives(family, spread):
    generator, count = np.random.default_rng(spread), len(family.levels)
    y, frequency = 1.0 * (np.arange(40) % count), generator.uniform(0.5, 2, 40)
    eta = generator.normal(0, spread, (family.predictors, 40))
    if family.ordered:
        cuts, law = np.sort(generator.normal(size=count - 1)), LAWS[family.link_name]
        low, high = (np.r_[-np.inf, cuts, np.inf][y.astype(int) + up] - eta[0] for up in (0, 1))
        low, high = np.where(low > -high, [-high, -low], [low, high])
        known = law.logcdf(high) + np.log(-np.expm1(law.logcdf(low) - law.logcdf(high)))
        eta = np.vstack([eta, np.outer(cuts, np.ones(40))])
    else:
        every = np.roll(np.vstack([eta, np.zeros(40)])[:count], 1, axis=0)
        known = special.log_softmax(every, axis=0)[y.astype(int), np.arange(40)]

    def density(at):
        return family.log_likelihood(at[None], y, np.ones(40), np.ones(1))[0]

    np.testing.assert_allclose(density(eta), known, rtol=1e-7, atol=1e-8)
    chances = family.probabilities(eta)
    np.testing.assert_allclose(chances[y.astype(int), np.arange(40)], np.exp(known), 1e-7, 1e-300)
    np.testing.assert_allclose(chances.sum(axis=0), 1)
    steps = 1e-5 * np.eye(len(eta))[..., None]
    slopes = np.array([(density(eta + step) - density(eta - step)) / 2e-5 for step in steps])
    found = family.evaluate(eta[None], y, np.ones(40), np.zeros(1))[1][0]
    np.testing.assert_allclose(found, slopes[: family.predictors], 1e-5, 1e-6)
    if family.ordered:
        own = family.ancillary_information(eta, y, frequency)[0]
        np.testing.assert_allclose(own, slopes[1:] @ frequency, 1e-5, 1e-4)


def ordinal_grid(data, link, log_prior):
    """The log posterior and the axes, for three levels. The gap's axis is even in its logarithm."""
    slope, first, gap = np.ix_(
        np.linspace(-6, 8, 140), np.linspace(-7, 6, 130), np.geomspace(1e-5, 12, 110)
    )
    total, law = log_prior(slope, first, gap) + np.log(gap), LAWS[link]
    for x, y, w in data[data.w > 0].itertuples(index=False):
        below = [0, law.cdf(first - slope * x), law.cdf(first + gap - slope * x), 1]
        total = total + w * np.log(np.fmax(below[y] - below[y - 1], 1e-300))
    return total, {"x": slope, "cut[1]": first, "gap": gap}


def default_on_cuts(slope, first, gap, mean=0.5):
    return stats.norm.logpdf(first + gap / 2 - mean * slope, 0, 10) + stats.halfnorm.logpdf(
        gap, 0, 10
    )


@pytest.mark.parametrize("link", LAWS)
@pytest.mark.parametrize("middle", [(3, 2), (1, 0), (0, 0)], ids=["few", "one row", "no row"])
def test_an_ordinal_posterior_matches_quadrature(link, middle):
    data, belief = table((6, middle[0], 3), (3, middle[1], 7)), pw.LPTN(-0.6, 0.4)
    mean = np.average(data.x, weights=data.w)

    def log_prior(slope, first, gap):
        own = log_standard("lptn", (slope - belief.loc) / belief.scale, belief)
        return own + default_on_cuts(slope, first, gap, mean)

    family = Ordinal(link, levels=[1, 2, 3])
    fit = pw.fit("y ~ x", data, family=family, priors={"x": belief}, freq_weights="w", seed=1)
    draws = {**fit.draws, "gap": fit.draws["cut[2]"] - fit.draws["cut[1]"]}
    density, axes = ordinal_grid(data, link, log_prior)
    assert_matches(draws, marginals(density, **axes))
    assert max(misses(draws, marginals(density - np.log(axes["gap"]), **axes)).values()) > LIMIT


@pytest.mark.parametrize("cut", [None, pw.Normal(0.3, 2), "each"])
def test_the_evidence_counts_only_cutpoints_that_rise(cut):
    data, own = table((6, 3, 3), (3, 2, 7)), [pw.Normal(0.5, 1), pw.Normal(0, 1)]
    priors = dict(zip(["cut[1]", "cut[2]"], own, strict=True)) if cut == "each" else {"cut": cut}

    def log_prior(slope, first, gap):
        if cut is None:
            return stats.norm.logpdf(slope) + default_on_cuts(slope, first, gap)
        low, high = own if cut == "each" else (cut, cut)
        share = special.ndtr((high.loc - low.loc) / np.hypot(low.scale, high.scale))
        both = stats.norm.logpdf(first, low.loc, low.scale) - np.log(share)
        return (
            stats.norm.logpdf(slope) + both + stats.norm.logpdf(first + gap, high.loc, high.scale)
        )

    density, axes = ordinal_grid(data, "logit", log_prior)
    steps = [np.diff(v.ravel()[:2]) for v in (axes["x"], axes["cut[1]"], np.log(axes["gap"]))]
    priors = {"x": pw.Normal(0, 1)} | (priors if cut else {})
    found = pw.fit("y ~ x", data, family="ordinal", priors=priors, freq_weights="w", seed=1)
    found = found.log_evidence()
    assert abs(found.value - special.logsumexp(density) - np.log(steps).sum()) < LIMIT * found.mcse


def test_a_categorical_posterior_matches_quadrature_under_the_default_prior():
    data = table((6, 3, 2), (2, 4, 7), levels="abc")
    mean, line = np.average(data.x, weights=data.w), np.linspace(-1, 1, 44)
    b, bx, c, cx = np.ix_(4.5 * line - 1, 7 * line + 1.5, 5.5 * line - 2, 8 * line + 3.5)

    def pair(one, other, sd):  # their difference has that sd too
        return -(one**2 - one * other + other**2) / (1.5 * sd**2)

    total = pair(b + mean * bx, c + mean * cx, 10) + pair(bx, cx, 5 / np.sqrt(mean - mean**2))
    for least, against_others in ((2, -(bx + cx) / 2), (3, bx - cx / 2), (2, cx - bx / 2)):
        total = total - (1 - least / 5) * (1.8**-2 - 10.0**-2) * against_others**2 / 2  # few events
    for x, own in data.groupby("x").w:
        eta, counts = (b + x * bx, c + x * cx), own.to_numpy()
        total = total + counts[1] * eta[0] + counts[2] * eta[1]
        total -= counts.sum() * np.log(1 + np.exp(eta[0]) + np.exp(eta[1]))
    fit = pw.fit("y ~ x", data, family="categorical", freq_weights="w", seed=1)
    assert_matches(fit.draws, marginals(total, **dict(zip(fit.draws, (b, bx, c, cx), strict=True))))


@pytest.mark.parametrize("link", [*LAWS, None])
def test_many_rows_give_what_statsmodels_gives(link):
    models = pytest.importorskip("statsmodels.miscmodels.ordinal_model")
    from statsmodels.discrete.discrete_model import MNLogit

    data = sample(3000).assign(one=1.0)
    if link:
        fit = pw.fit("grade ~ x + z", data, family=Ordinal(link), seed=1)
        peer = models.OrderedModel(data.grade, data[["x", "z"]], distr=link)
        peer = peer.fit(method="newton", disp=False)
        known, errors = peer.params[:3], peer.bse[:3]  # its other cutpoints are log gaps
    else:
        fit = pw.fit("mode ~ x + z", data, family="categorical", seed=1)
        peer = MNLogit(data["mode"], data[["one", "x", "z"]]).fit(disp=False)
        known, errors = peer.params.T, peer.bse.T
    found = fit.summary()[: np.size(known)]
    assert np.abs((found["mean"] - np.ravel(known)) / np.ravel(errors)).max() < 0.15
    np.testing.assert_allclose(found["sd"], np.ravel(errors), rtol=0.08)
    np.testing.assert_allclose(fit.predict(data[:9]).iloc[:, :3], peer.predict()[:9, :3], atol=3e-3)


def chances(formula, data, family, at=slice(8), **options):
    """Draws of some rows' log probabilities, by level in alphabetical order."""
    from priorwise.results.predictor import PredictorDraws

    result = pw.fit(formula, data, family=family, seed=1, **options).result
    eta = PredictorDraws(result)(result.model.rows, at)
    found = result.model.family.probabilities(eta)[:, np.argsort(result.design.levels)]
    return special.logit(found.reshape(-1, found.shape[-1]).T)


@pytest.mark.parametrize(
    "terms",
    [
        "x * f",
        pytest.param("x + (1 | g)", marks=pytest.mark.slow),
        pytest.param("s(x)", marks=pytest.mark.slow),
    ],
)
def test_predictions_do_not_depend_on_the_first_level(terms):
    """With so few rows the default matters: the interaction is separated."""
    data = sample(24 if "*" in terms else 60)
    usual = chances(f"mode ~ {terms}", data, "categorical")
    assert_alike(usual, chances(f"mode ~ {terms}", data, Categorical(["rail", "car", "bus"])))


def default_of(formula, data, family, **options):
    """The default's covariance of each row's log odds of a level against the next, or a cut's."""
    from priorwise.data.prepare import prepare
    from priorwise.model.build import build_model
    from priorwise.model.predictors import linear_predictors
    from priorwise.model.response import checked

    law = pw.families.resolve(family)
    model = build_model(checked(prepare(formula, data, family=law, **options), law), law)
    root = np.array([site.weights / site.belief.scale for site in model.sites])
    eta = linear_predictors(model, model.rows.take(slice(12)), np.linalg.inv(root).T)
    if law.ordered:
        odds = eta[:, 1:] - eta[:, :1]
    else:
        odds = np.diff(
            np.pad(eta, [(0, 0), (1, 0), (0, 0)])[:, np.argsort(model.family.levels)], axis=1
        )
    return np.einsum("aki,alj->kilj", odds, odds)


@pytest.mark.parametrize(("left", "family"), [("grade", "ordinal"), ("mode", "categorical")])
def test_no_origin_unit_coding_or_layout_changes_the_default(left, family):
    data = sample(40).assign(w=1 + np.arange(40) % 3)
    usual = default_of(f"{left} ~ x * f + z", data, family, freq_weights="w")
    copies = pd.concat([data, data[data.w > 1], data[data.w > 2]])
    others = [
        default_of(f"{left} ~ x * f + z", copies, family),
        default_of(f"{left} ~ I(1000 * x + 2020) * f + I(z - x)", copies, family),
        default_of(f"{left} ~ 0 + f + x:f + z", copies, family),
        default_of(f"{left} ~ x * C(f, Sum) + z", copies, family),
    ]
    if family == "categorical":
        others += [default_of("C(mode, levels=['rail', 'bus', 'car']) ~ x * f + z", copies, family)]
    for other in others:
        np.testing.assert_allclose(other, usual, atol=1e-5)


@pytest.mark.parametrize(("left", "family"), [("grade", "ordinal"), ("mode", "categorical")])
@pytest.mark.parametrize(
    ("method", "terms", "priors"),
    [("by_level", "(1 | g)", None), ("shrinkage", "z + f", {("x", "z"): pw.Lasso(2)})],
)
def test_the_gibbs_sampler_agrees_with_the_dense_one(left, family, method, terms, priors):
    data, found = sample().eval("x = x + 20"), []
    for route in (method, "collapsed"):
        with using(route):
            fit = pw.fit(
                f"{left} ~ x + {terms}", data, family=family, priors=priors, draws=300, seed=1
            )
        found.append(draws_of(fit)[..., : len(fit.result.model.names)])
    assert_alike(*found)


@pytest.mark.slow
@pytest.mark.parametrize("term", ["(1 | g)", "(x | g)"])
def test_moves_by_level_find_the_spreads_of_every_level(term):
    """The data inform only differences between the levels' effects, and here they do so well."""
    priors, found = {"sd(g)": pw.HalfNormal(1)}, []
    priors |= {"sd(x | g)": pw.HalfNormal(1)} if "x" in term else {}
    for route in ("by_level", "collapsed"):
        with using(route):
            fit = pw.fit(
                f"mode ~ x + {term}",
                sample(240),
                family="categorical",
                priors=priors,
                draws=400,
                seed=1,
            )
        effects = [fit.draws[f"{level}~g[0]"][..., None] for level in ("bus", "car")]
        found.append(np.concatenate([draws_of(fit), *effects], axis=-1))
    assert_alike(*found)


@pytest.mark.slow
def test_a_horseshoe_in_every_category_matches_reweighted_draws_of_its_prior():
    data, generator, count = sample(20), np.random.default_rng(1), 600_000
    x, y = data[["x", "z"]].to_numpy(), np.unique(data["mode"], return_inverse=True)[1]
    scales = np.abs(generator.standard_cauchy((count, 2, 3)))
    slopes = scales[..., :1] * scales[..., 1:] * generator.normal(size=(count, 2, 2))
    beta = np.append(generator.normal(0, 0.7, (count, 2, 1)), slopes / x.std(0, ddof=1), axis=2)
    eta = np.pad(beta @ np.c_[np.ones(20), x].T, [(0, 0), (1, 0), (0, 0)])
    weights = special.softmax(special.log_softmax(eta, axis=1)[:, y, np.arange(20)].sum(axis=1))
    known = np.c_[beta.reshape(count, 6), scales[..., 0]]
    priors = {"Intercept": pw.Normal(0, 0.7), "*": pw.Horseshoe()}
    fit = pw.fit("mode ~ x + z", data, family="categorical", priors=priors, draws=2000, seed=1)
    assert "by columns" in fit.result.posterior.method
    error = np.sqrt(weights @ weights + 5 / 8000)
    for share in (0.1, 0.5, 0.9):
        found = weights @ (known <= np.quantile(draws_of(fit), share, axis=(0, 1)))
        assert np.abs(found - share).max() < LIMIT * error * np.sqrt(share - share**2)


def test_many_rows_are_expanded_in_parts(monkeypatch):
    from priorwise.inference.reductions import expansion
    from priorwise.model.predictors import linear_predictors, whole_matrix

    model = pw.fit("mode ~ x", sample(), family="categorical", draws=10).result.model
    eta = linear_predictors(model, model.rows, np.array([0.1, 1, -0.2, -0.7]))
    given = model, whole_matrix(model, model.rows), model.predictor_of, eta, 0.0, True, 1.0
    whole = expansion.working_factor(*given)
    monkeypatch.setattr(expansion, "_AT_ONCE", 300)
    parts = expansion.working_factor(*given)
    np.testing.assert_allclose(parts.T @ parts, whole.T @ whole)


def test_two_levels_give_the_binomial_fit():
    data = sample().assign(high=lambda data: data.grade > 1)
    with warnings.catch_warnings(action="error"):
        binomial, ordinal, categorical = (
            draws_of(pw.fit("high ~ x", data, family=family, seed=1))
            for family in ("binomial", "ordinal", "categorical")
        )
    assert_alike(binomial, categorical)
    assert_alike(binomial, ordinal[..., ::-1] * [-1, 1])
