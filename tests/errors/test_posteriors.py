"""Posteriors under ar() and unstructured(), on every route, against dense algebra."""

import numpy as np
import pytest
from scipy import special, stats
from statsmodels.api import OLS

import priorwise as pw
from priorwise.inference import plan
from priorwise.inference.modes.search import find_modes
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.whitened import whiten
from priorwise.model.effects import standard_columns
from tests.errors import oracle
from tests.errors.oracle import panel, same

AR, MMRM, LIMIT = "ar(week | store)", "unstructured(week | store)", 4.5
SLOW = pytest.mark.slow
HALF = stats.halfnorm(scale=1.5).logpdf


@pytest.mark.parametrize("term", [AR, MMRM])
@pytest.mark.parametrize("groups", ["", "+ (x | region)", "+ (0 + x || store)"])
def test_the_compiled_likelihood_is_the_dense_one(term, groups):
    data, generator = panel(1, 12, 4), np.random.default_rng(0)
    fit = pw.fit(f"y ~ x + {term} {groups}", data, var_weights="w", draws=300, chains=1, seed=1)
    model, values = fit.result.model, fit.result.posterior.hyperparameters[0, -1]
    named = {name: draws[0, -1:] for name, draws in fit.draws.items()}
    covariance = (oracle.autoregression if term == AR else oracle.unstructured)(data, named)[0]
    covariance /= np.sqrt(np.outer(data.w, data.w))
    for z, rows in zip(standard_columns(model, model.rows, values), model.rows.groups, strict=True):
        covariance += np.outer(z, z) * np.equal.outer(rows.level, rows.level)
    beta, whitened = generator.normal(size=2), whiten(model)
    problem = whitened.pose()
    theta = problem.from_model(whitened.centres.centre(beta.copy()), model.unconstrain(values))
    value = evaluate(problem.target.likelihood_alone(), theta[None].copy())[0][0]
    value += model.triangle.constant - len(data) * np.log(values[0])
    true = stats.multivariate_normal(model.rows.matrix @ beta, covariance).logpdf(data.y)
    assert value == pytest.approx(true, abs=1e-8)

    steps = 1e-6 * np.eye(len(theta))[: problem.free]
    up, down = (evaluate(problem.target, theta + side * steps)[0] for side in (1, -1))
    gradient = evaluate(problem.target, theta[None].copy())[1][0, : problem.free]
    np.testing.assert_allclose(gradient, (up - down) / 2e-6, 1e-5, 1e-5)

    problem.guess[:] = theta
    root = problem.rough_rows.T / np.exp(theta[problem.target.sigma])
    table = np.c_[model.rows.matrix - whitened.centres.shift, data.y]
    products = table.T @ np.linalg.solve(covariance, table)
    np.testing.assert_allclose((root.T @ root)[:2], products[:2], 1e-8, 1e-8)


def ar_error(fit, data, belief, groups=(), weighted=False):
    values, log_proposal = oracle.propose(fit, ["sigma", "ar", *(f"sd({g})" for g in groups)])
    covariance, prior = oracle.autoregression(data, values), np.log(0.5)
    covariance /= np.sqrt(np.outer(data.w, data.w)) if weighted else 1
    for group in groups:
        covariance += values[f"sd({group})"][:, None, None] ** 2 * same(data[group])
        prior += HALF(values[f"sd({group})"])
    mass, means = oracle.integrate(data, covariance, belief, values["sigma"])
    log_weights = mass + prior + HALF(values["sigma"]) - log_proposal
    evidence = special.logsumexp(log_weights) - np.log(len(mass))
    return oracle.worst_error(fit, log_weights, values | means), evidence


def fit_ar(data, belief, groups=(), priors=None, **options):
    formula = f"y ~ x + {AR}" + "".join(f" + (1 | {group})" for group in groups)
    priors = {"x": belief, **{f"sd({g})": pw.HalfNormal(1.5) for g in groups}, **(priors or {})}
    return pw.fit(formula, data, priors=priors, sigma=pw.HalfNormal(1.5), seed=1, **options)


def test_gaps_weights_a_belief_in_sigmas_and_the_evidence():
    data, belief = panel(2), pw.LPTN(1.0, 0.05, per_sigma=True)
    fit = fit_ar(data, belief, var_weights="w", draws=2000)
    error, evidence = ar_error(fit, data, belief, weighted=True)
    assert fit.converged
    assert error < LIMIT
    assert fit.log_evidence().value == pytest.approx(evidence, abs=0.1)
    closed_up = data.assign(week=data.groupby("store").week.rank().astype(int))
    assert ar_error(fit, closed_up, belief, weighted=True)[0] > LIMIT


@pytest.mark.parametrize(
    ("groups", "method"),
    [
        (["store", "week"], None),
        *(pytest.param(["store"], m, marks=SLOW) for m in (None, "collapsed")),
    ],
)
def test_group_terms_within_and_across_series(groups, method):
    data, belief = panel(3, 6, 6, spread=1.0), pw.LPTN(1.0, 0.1)
    with plan.using(method):
        fit = fit_ar(data, belief, groups, draws=1500)
    assert fit.converged
    assert ar_error(fit, data, belief, groups)[0] < LIMIT


@SLOW
def test_many_stores_move_jointly_and_get_their_effects():
    data, belief = panel(4, 45, 3, kept=0.6, spread=1.0), pw.LPTN(1.0, 0.03)
    fit = fit_ar(data, belief, ["store"])
    assert ar_error(fit, data, belief, ["store"])[0] < LIMIT
    own = data[data.store == data.store.mode()[0]]
    values = {name: draws.ravel() for name, draws in fit.draws.items()}
    inverse = np.linalg.inv(oracle.autoregression(own, values)).sum(axis=1)
    misses = own.y.to_numpy() - values["Intercept"][:, None] - np.outer(values["x"], own.x)
    precision = inverse.sum(axis=1) + values["sd(store)"] ** -2
    effect = fit.draws[f"store[{own.store.iloc[0]}]"].ravel()
    z = (effect - np.vecdot(inverse, misses) / precision) * np.sqrt(precision)
    assert stats.kstest(z, "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    "on_ar", [pytest.param(pw.Normal(0.2, 0.1), marks=SLOW), pw.LPTN(-0.1, 0.02)]
)
def test_a_belief_about_ar(on_ar):
    data, belief = panel(5), pw.Normal(0.5, 1)
    fit = fit_ar(data, belief, priors={"ar": on_ar}, draws=2000)
    grid = np.meshgrid(np.linspace(0.5, 3, 26), np.linspace(-0.5, 0.99, 300))
    values = {"sigma": grid[0].ravel(), "ar": grid[1].ravel()}
    mass, means = oracle.integrate(data, oracle.autoregression(data, values), belief)
    weights = special.softmax(mass + HALF(values["sigma"]) + on_ar.logpdf(values["ar"]))
    for name, own in (values | means).items():
        row = fit.summary().loc[name]
        assert abs(row["mean"] - weights @ own) < LIMIT * row.mcse_mean


@pytest.mark.parametrize(
    ("key", "prior", "core", "verdict"),
    [
        ("ar", pw.Normal(0.5, 0.1), stats.norm(0.5, 0.1), "agrees"),
        ("ar", pw.Normal(-0.3, 0.02), stats.norm(-0.3, 0.02), "overrides data"),
        ("ar", pw.LPTN(-0.3, 0.02), stats.norm(-0.3, 0.02), "set aside"),
        ("range(week)", pw.LogNormal(0.3, 0.3), stats.lognorm(0.3, scale=np.exp(0.3)), "agrees"),
    ],
)
def test_a_prior_on_a_series_correlation_gets_a_verdict(key, prior, core, verdict, tmp_path):
    data = panel(5, 8, 12)
    grid = np.meshgrid(np.linspace(0.6, 2.6, 21), np.linspace(0.005, 0.965, 97))
    sigma, values = grid[0].ravel(), grid[1].ravel()
    if key == "ar":
        covariance, default = oracle.autoregression(data, {"sigma": sigma, "ar": values}), 0
    else:
        data = data.assign(week=data.week + np.random.default_rng(0).uniform(0, 0.5, len(data)))
        gaps, values = np.abs(np.subtract.outer(*[data.week.to_numpy()] * 2)), 8 * values
        covariance = (
            sigma[:, None, None] ** 2 * same(data.store) * np.exp(-gaps / values[:, None, None])
        )
        typical = data.sort_values("week").groupby("store").week.diff().median()
        default = stats.halfcauchy(scale=typical).logpdf(values)
    weights = special.softmax(oracle.integrate(data, covariance)[0] + HALF(sigma) + default)
    fit = pw.fit(f"y ~ x + {AR}", data, priors={key: prior}, sigma=pw.HalfNormal(1.5), seed=1)
    (row,) = fit.conflicts().itertuples()
    assert (row.key, row.prior, row.verdict) == (key, repr(prior), verdict)
    step = np.diff(np.unique(values))[0]
    lower = np.clip((row.without_mean - values) / step + 0.5, 0, 1)
    assert weights @ lower == pytest.approx(0.5, abs=0.06)  # four errors, at 1,000 effective draws
    below = weights @ core.cdf(values)
    assert row.p_value == pytest.approx(2 * min(below, 1 - below), abs=0.07)
    assert (row.kept < 0.01) == (verdict == "set aside")
    assert f"{key}: {verdict}." in str(fit)
    assert fit.check().passed.all()  # a wrong belief is no fault of the model
    fit.save(tmp_path / "fit.pw", rows=False)
    assert pw.load(tmp_path / "fit.pw").conflicts().equals(fit.conflicts())


def test_a_known_ar_is_generalised_least_squares():
    data = panel(6)
    fit = pw.fit(f"y ~ x + {AR}", data, priors={"ar": -0.4}, sigma=2, seed=1)
    known = {"ar": np.array([-0.4]), "sigma": np.array([2.0])}
    means = oracle.integrate(data, oracle.autoregression(data, known))[1]
    assert list(fit.draws) == ["Intercept", "x"]
    assert oracle.worst_error(fit, np.zeros(1), means) < LIMIT


@SLOW
def test_both_signs_of_ar_are_found_where_few_gaps_are_odd():
    data = panel(7, 1, 60, ar=0.9, kept=1).query("week % 2 == 0 or week == 59")
    fit = pw.fit(f"y ~ x + {AR}", data, seed=1)
    grid = np.meshgrid(np.linspace(-1.5, 3, 46), np.linspace(-4, 4, 121))
    values = {"sigma": np.exp(grid[0].ravel()), "ar": np.tanh(grid[1].ravel())}
    mass = oracle.integrate(data, oracle.autoregression(data, values))[0]
    negative = special.softmax(mass + np.log1p(-(values["ar"] ** 2))) @ (values["ar"] < 0)
    assert 0.05 < negative < 0.95
    assert fit.probability("ar < 0") == pytest.approx(negative, abs=0.05)


@pytest.mark.parametrize(
    ("patients", "belief", "groups"),
    [
        (12, pw.LPTN(1.1, 0.02), []),
        pytest.param(16, pw.LPTN(0.6, 0.3, per_sigma=True), ["region"], marks=SLOW),
    ],
)
def test_unstructured_errors_with_missed_visits(patients, belief, groups):
    data = panel(8, patients, 3, spread=0.5)
    priors = {"x": belief, "cor(week)": pw.LKJ(2)} | {
        f"sd({g})": pw.HalfNormal(1.5) for g in groups
    }
    formula = f"y ~ x + {MMRM}" + " + (1 | region)" * len(groups)
    fit = pw.fit(formula, data, priors=priors, draws=2000, seed=1)
    names = [name for name in fit.draws if "(" in name]
    values, log_proposal = oracle.propose(fit, names, 12_000)
    valid = np.linalg.eigvalsh(oracle.visit_matrices(values, 3)[1])[:, 0] > 1e-9
    values = {name: own[valid] for name, own in values.items()}
    (sds, matrix), covariance = oracle.visit_matrices(values, 3), oracle.unstructured(data, values)
    logs = np.log(sds)
    prior = np.log(np.linalg.det(matrix)) - 1.5 * logs.var(axis=1) - logs.sum(axis=1)
    if groups:
        covariance += values["sd(region)"][:, None, None] ** 2 * same(data.region)
        prior += HALF(values["sd(region)"])
    sigma = np.exp(logs[:, data.week].mean(axis=1))
    mass, means = oracle.integrate(data, covariance, belief, sigma)
    log_weights, known = mass + prior - log_proposal[valid], values | means | {"sigma": sigma}
    assert fit.converged
    assert oracle.worst_error(fit, log_weights, known) < LIMIT
    assert oracle.worst_error(fit, log_weights - 2 * np.log(np.linalg.det(matrix)), known) > LIMIT


def test_a_belief_is_kept_by_one_visit_s_large_sd():
    """Two modes: the belief is dropped, or the second visit alone is wide enough to keep it."""
    data, belief, count = panel(3, 4, 2, kept=1.0), pw.LPTN(20, 0.05), 4
    priors = {"C(week)[1]": belief, "cor(week)": 0}
    fit = pw.fit("y ~ 0 + C(week) + unstructured(week | store)", data, priors=priors, seed=1)
    first, second = (data.y[data.week == week].to_numpy() for week in (0, 1))
    mean, logs = np.arange(-30, 60, 0.01), np.arange(-5, 7, 0.05)
    own = np.exp(-(count - 1) * logs - count * first.var() / 2 * np.exp(-2 * logs))
    own = own @ np.exp(-(np.subtract.outer(logs, logs) ** 2) / 4)
    squares = count * (second.var() + (mean - second.mean()) ** 2)
    mass = np.exp(-count * logs - np.outer(squares, np.exp(-2 * logs)) / 2) @ own
    mass *= np.exp(belief.shape.log_density((mean - 20) / 0.05))
    kept = mass[mean > 15].sum() / mass.sum()
    assert fit.converged
    assert 0.1 < kept < 0.9
    assert np.mean(fit.draws["C(week)[1]"] > 15) == pytest.approx(kept, abs=0.04)


def with_columns(data, count):
    extra = np.random.default_rng(0).standard_normal((count, len(data)))
    return data.assign(**{f"z{at}": column for at, column in enumerate(extra)})


def largest_gap(one, other):
    tables = one.summary(), other.summary()
    return (
        ((tables[0]["mean"] - tables[1]["mean"]) / np.hypot(*(t.mcse_mean for t in tables)))
        .abs()
        .max()
    )


@pytest.mark.parametrize(
    ("terms", "prior"),
    [
        (AR, pw.Lasso(2.0)),
        pytest.param(f"{AR} + (1 | store)", pw.Ridge(1.0), marks=SLOW),
        pytest.param(MMRM, pw.Lasso(2.0), marks=SLOW),
    ],
)
def test_the_shrinkage_sampler_agrees_with_the_dense_one(terms, prior):
    data, fits = with_columns(panel(9, 14, 4, spread=0.5), 4), []
    options = {"priors": {"x": pw.LPTN(0.4, 0.2), "*": prior}, "bounds": {"z0": (0, None)}}
    for method in ("shrinkage", "collapsed"):
        with plan.using(method):
            fits.append(pw.fit(f"y ~ x + z0 + z1 + z2 + z3 + {terms}", data, **options, seed=1))
    assert "by columns" in fits[0].result.posterior.method
    assert all(fit.converged for fit in fits)
    assert largest_gap(*fits) < LIMIT


def test_a_wide_slab_leaves_the_horseshoe_as_it_was():
    data, formula = with_columns(panel(9), 4), f"y ~ x + z0 + z1 + z2 + z3 + {AR}"
    fits = [
        pw.fit(formula, data, priors={"*": pw.Horseshoe(**slab)}, draws=400, seed=1)
        for slab in ({}, {"slab": 100})
    ]
    assert largest_gap(*fits) < LIMIT


def test_bounds_cut_the_unbounded_posterior():
    data, formula = with_columns(panel(10), 1), f"y ~ x + z0 + {AR}"
    free = pw.fit(formula, data, draws=10_000, seed=1).draws
    fit = pw.fit(formula, data, bounds={"x": (None, 0.4), "z0": (0.0, None)}, seed=1)
    inside = (free["x"] < 0.4) & (free["z0"] > 0)
    values = {name: free[name][inside] for name in ("x", "z0", "ar", "sigma")}
    assert oracle.worst_error(fit, np.zeros(inside.sum()), values) < LIMIT


def test_the_default_gives_the_exact_t_law_of_complete_visits():
    """The first visit's mean is t, as alone; the last is its regression on all the others."""
    patients, visits = 40, 6
    data = panel(3, patients, visits, ar=0.9, kept=1)
    formula, wide = f"y ~ 0 + C(week) + {MMRM}", data.pivot(index="store", columns="week")["y"]
    sd, limit = np.sqrt(wide.iloc[:, 0].var(ddof=0) / (patients - 3)), LIMIT / np.sqrt(2 * 2000)
    fit, other = (pw.fit(formula, data, priors=p, seed=1) for p in ({}, {"cor(week)": pw.LKJ(1)}))
    first, narrow = (each.result.posterior.coefficients[..., 0].std() for each in (fit, other))
    assert abs(first / sd - 1) < limit < 1 - narrow / sd
    values = {name: fit.draws[name].ravel() for name in fit.draws if "(" in name}
    sds, matrix = oracle.visit_matrices(values, visits)
    precision = np.linalg.inv(matrix)[:, -1, -1] / sds[:, -1] ** 2
    earlier = np.column_stack([np.ones(patients), wide.iloc[:, :-1]])
    squares = np.linalg.lstsq(earlier, wide.iloc[:, -1])[1][0]
    spare = patients - visits
    assert abs(precision.mean() * squares - spare) < LIMIT * np.sqrt(2 * spare / 1000)
    with pytest.raises(pw.PriorwiseError, match=r"'cor\(week\)': LKJ"):
        pw.fit(f"y ~ 1 + {MMRM}", data, draws=100, seed=1).log_evidence()


def test_a_mean_that_few_patients_share_is_widened_to_its_exact_interval():
    """Given the contrasts of the visits, a shared mean is the intercept of a regression."""
    data = panel(3, 18, 5, ar=0.8, kept=1)
    wide = data.pivot(index="store", columns="week")["y"].to_numpy()
    exact = OLS(wide[:, 0], np.c_[np.ones(18), np.diff(wide)]).fit().conf_int()[0]
    fit = pw.fit(f"y ~ 1 + {MMRM}", data, draws=500, seed=1)
    row, own = fit.check().loc["few patients"], np.quantile(fit.draws["Intercept"], [0.025, 0.975])
    assert row.widening == pytest.approx(np.ptp(exact) / np.ptp(own), abs=0.1)
    assert row.remedy == f'cluster="store" in place of {MMRM}'
    assert (
        "few patients" not in pw.fit(f"y ~ C(week) + {MMRM}", data, draws=200, seed=1).check().index
    )


def test_a_visit_that_few_patients_made_keeps_a_proper_prior():
    data = panel(3, 40, 4, kept=1)
    data = data[(data.week < data.week.max()) | data.store.isin(data.store.unique()[:4])]
    fit = pw.fit(f"y ~ x + {MMRM}", data, draws=500, seed=1)
    assert fit.converged
    assert "but LKJ(1) where few patients" in " ".join(repr(fit).split())


def test_a_ridge_between_a_wrong_mean_and_the_covariance_is_one_mode():
    data = panel(3, 60, 10, ar=0.97, kept=1).eval("y = y + 0.04 * (week - 4.5) ** 2")
    problem = whiten(pw.fit(f"y ~ week + {MMRM}", data, draws=100, seed=1).result.model).pose()
    assert len(find_modes(problem, np.random.default_rng(0)).mass) == 1
