"""A very tight belief is refused, or else gets the right answer."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import priorwise as pw

MODELS = {
    "gaussian": ("y ~ a + b", {}, {}),
    "student": ("y ~ a + b", {}, {"family": "student"}),
    "poisson": ("count ~ a + b", {}, {"family": "poisson"}),
    "groups": ("y ~ a + b + (1 | g)", {}, {}),
    "horseshoe": ("y ~ a + b + c + d", {("c", "d"): pw.Horseshoe()}, {}),
}


@pytest.fixture(scope="module")
def data():
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(400, 4)), columns=list("abcd"))
    eta = 1 + table.a + 0.3 * table.b
    noise, count = generator.normal(size=400), generator.poisson(np.exp(eta))
    return table.assign(y=eta + noise, count=count, g=np.arange(400) % 8)


def fitted(data, model, key, belief):
    formula, others, options = MODELS[model]
    return pw.fit(formula, data, priors={key: belief, **others}, seed=1, draws=300, **options)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", [pw.LPTN, pw.CTN, pw.Student])
def test_heavy_tails_past_the_limit_are_refused(data, model, kind):
    for key, loc in (("a", 0), ("a", 0.9), ("a - b", 0), ("Intercept", 0)):
        for scale in (1e-18, 1e-24, 1e-30, 1e-100):
            with pytest.raises(pw.PriorwiseError, match="too tight"):
                fitted(data, model, key, kind(loc, scale))
    with pytest.raises(pw.PriorwiseError, match="beyond the sizes"):
        kind(0, 1e-300)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("key", ["a", "Intercept"])
def test_within_the_limit_a_contradicted_belief_is_set_aside(data, model, key):
    tight, flat = (fitted(data, model, key, p).draws[key] for p in (pw.CTN(0, 1e-12), pw.Flat()))
    assert np.median(tight) == pytest.approx(np.median(flat), abs=0.3 * flat.std())


@pytest.mark.parametrize("scale", [1e-10, 1e-13])
def test_within_the_limit_the_spike_has_the_mass_that_quadrature_gives(scale):
    belief, estimate = pw.LPTN(0, scale), 6.2
    z = np.exp(np.linspace(np.log(1e-3 * scale), np.log(20), 200_000))
    weight = z * np.exp(belief.logpdf(z)) * stats.norm.pdf([z, -z], estimate).sum(0)
    expected = weight[z < 1e-5].sum() / weight.sum()
    assert 0.1 < expected < 0.9
    fit = pw.fit("y ~ 1", {"y": [estimate]}, sigma=1, priors={"Intercept": belief}, seed=1)
    assert np.mean(np.abs(fit.draws["Intercept"]) < 1e-5) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("model", ["student", "poisson", "groups"])
def test_a_normal_at_zero_drops_its_column_until_its_draws_would_underflow(data, model):
    formula, _, options = MODELS[model]
    tight = fitted(data, model, "b", pw.Normal(0, 1e-25))
    dropped = pw.fit(formula.replace(" + b", ""), data, seed=1, **options).draws["a"]
    assert tight.converged
    assert tight.draws["a"].mean() == pytest.approx(dropped.mean(), abs=0.2 * dropped.std())
    for key, loc, scale in (("b", 0, 1e-60), ("b", 0.3, 1e-25), ("a - b", 0, 1e-25)):
        with pytest.raises(pw.PriorwiseError, match="too tight"):
            fitted(data, model, key, pw.Normal(loc, scale))


@pytest.mark.parametrize("kind", [pw.LPTN, pw.CTN, pw.Student])
def test_a_belief_whose_tails_end_short_of_the_data_is_refused(kind):
    data = pw.example("poverty")
    with pytest.raises(pw.PriorwiseError, match="lost in the rounding"):
        pw.fit("poverty ~ urban", data, priors={"urban": kind(1e20, 1)})
    near = pw.fit("poverty ~ urban", data, priors={"urban": kind(1e16, 1)}, draws=200, seed=1)
    assert abs(near.draws["urban"].mean()) < 0.1
