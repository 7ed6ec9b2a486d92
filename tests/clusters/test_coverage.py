"""How often 95% intervals cover with few clusters. `pytest -m slow -s` prints the rates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.inference.approximated import exact_law
from priorwise.inference.clusters import with_clusters
from priorwise.model.response import with_response

pytestmark = pytest.mark.slow
STUDIES = 1000


def design(clusters, balanced, treated=0.5):
    """Of 20 rows to a cluster, on average. Otherwise the largest has 20 times the smallest's."""
    generator, sizes = np.random.default_rng(clusters), np.geomspace(1, 20, clusters)
    sizes = np.full(clusters, 20) if balanced else np.round(20 * sizes / sizes.mean()).astype(int)
    g = np.repeat(np.arange(clusters), generator.permutation(sizes))
    columns = generator.normal(size=(len(g), 3)) + generator.normal(size=(clusters, 3))[g]
    data = pd.DataFrame(columns, columns=[*"xuv"])
    return data.assign(
        g=g, treated=1.0 * (g < treated * clusters - 0.4), y=generator.poisson(1, len(g))
    )


def rates(data, formula, family="gaussian", believed=(), studies=STUDIES):
    """For `treated` and `x`, which have no effect. Gaussian errors correlate at 0.5."""
    generator, g, covered = np.random.default_rng(1), data["g"].to_numpy(), []
    priors = {key: pw.Normal(0, 0.001) for key in believed}
    data = data.assign(y=data.y % 2) if family == "binomial" else data
    start = pw.fit(formula, data, family=family, priors=priors, cluster="g", draws=10, seed=1)
    model = start.result.model
    for _ in range(studies):
        effects = generator.normal(size=g.max() + 1)[g]
        if family == "gaussian":
            y = effects + generator.normal(size=len(g))
        elif family == "binomial":
            y = generator.random(len(g)) < special.expit(effects)
        else:
            y = generator.poisson(np.exp(0.5 + 0.5 * effects))
        study = with_clusters(with_response(model, 1.0 * y), "g", g)
        exact = exact_law(replace(study, approximation=replace(study.approximation, power=0)))
        below = exact.linear(np.eye(len(model.names))[1:3]).cdf(np.zeros(2))
        covered.append(np.abs(below - 0.5) < 0.475)
    found = np.mean(covered, axis=0)
    print(f"\n{family} {formula} {believed}, {g.max() + 1} clusters: {found}", end=" ")
    return found


def assert_covers(found, most=0.985, studies=STUDIES):
    assert found.min() > 0.94 - 3 * np.sqrt(0.95 * 0.05 / studies)
    assert found.max() < most


@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize("clusters", [5, 10, 50])
def test_a_treatment_given_to_whole_clusters(clusters, balanced):
    assert_covers(rates(design(clusters, balanced), "y ~ treated + x"))


def test_three_treated_clusters_in_fifty():
    assert_covers(rates(design(50, True, 0.06), "y ~ treated + x"))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(("clusters", "balanced"), [(5, True), (10, False), (50, False)])
def test_other_families(family, clusters, balanced):
    assert_covers(rates(design(clusters, balanced), "y ~ treated + x", family, (), 500), 0.99, 500)


@pytest.mark.parametrize("clusters", [5, 10, 30])
def test_true_beliefs_about_other_coefficients_give_no_false_precision(clusters):
    found = rates(design(clusters, True), "y ~ treated + x + u + v", believed="uv", studies=500)
    assert_covers(found, 0.995, 500)


@pytest.mark.parametrize(
    ("left", "family"),
    [("Surv(time, seen)", "cox"), ("level", "ordinal"), ("count", "negative_binomial")],
)
def test_families_with_parameters_of_their_own(left, family):
    data, generator, covered = design(10, True), np.random.default_rng(1), []
    for seed in range(200):
        effects = generator.normal(size=10)[data.g]
        data["time"], data["seen"] = np.exp(effects / 2) * generator.exponential(size=200), True
        data["level"] = np.digitize(generator.logistic(effects), [-1, 0, 1])
        data["count"] = generator.poisson(generator.gamma(2, np.exp(effects / 2)))
        fit = pw.fit(f"{left} ~ treated + x", data, family=family, cluster="g", seed=seed)
        covered.append(
            [abs(fit.probability(f"{key} > 0") - 0.5) < 0.475 for key in ("treated", "x")]
        )
    print(f"\n{family}, 10 clusters: {np.mean(covered, axis=0)}", end=" ")
    assert_covers(np.mean(covered, axis=0), 0.999, 200)


def test_true_beliefs_are_seldom_blamed():
    data, generator, verdicts = design(10, True), np.random.default_rng(1), []
    for seed in range(200):
        y = generator.normal(size=10)[data.g] + generator.normal(size=200)
        priors = {key: pw.LPTN(generator.normal(0, 0.05), 0.05) for key in ("treated", "x")}
        options = {"priors": priors, "cluster": "g", "draws": 250, "seed": seed}
        verdicts += list(pw.fit("y ~ treated + x", data.assign(y=y), **options).conflicts().verdict)
    blamed = np.isin(verdicts, ["set aside", "overrides data", "undecided"]).mean()
    print(f"\nblamed: {blamed}", end=" ")
    assert blamed < 0.05


def test_a_formula_for_sigma_beside_many_coefficients():
    generator, g, covered = np.random.default_rng(5), np.repeat(np.arange(30), 2), []
    for seed in range(200):
        data = pd.DataFrame(generator.normal(size=(60, 10))).add_prefix("v")
        y = 0.6 * generator.normal(size=30)[g] + 0.8 * generator.normal(size=60)
        formula, data = f"y ~ {' + '.join(data)}; sigma ~ t", data.assign(g=g, t=g % 2, y=y)
        draws = pw.fit(formula, data, cluster="g", draws=250, seed=seed).draws
        keys = "v0", "sigma~Intercept", "sigma~t"
        covered.append([abs(np.mean(draws[key] > 0) - 0.5) < 0.475 for key in keys])
    assert_covers(np.mean(covered, axis=0), 0.995, 200)
