"""Extra zeros in a family of one's own: as a hyperparameter that is no scale, or a predictor."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")
POISSON = pw.families.Poisson()


@pw.prior
class UniformShare(pw.Spread):
    def log_density(self, logit):
        return special.log_expit(logit) + special.log_expit(-logit)


@dataclass(frozen=True)
class ExtraZeros(pw.families.Family):
    name = "extra_zeros"
    scale_name = "zero"
    transform = "logit"
    discrete = True
    log_concave = False

    @staticmethod
    def kernel(count, eta, response, size, logit, options, density, slope, scale_slope):
        share = 1 / (1 + math.exp(-logit))
        for i in range(count):
            mean = math.exp(eta[i])
            own = (1 - share) * math.exp(response[i] * eta[i] - mean)
            whole = own + share * (response[i] == 0)
            counted = own / whole if response[i] == 0 else 1.0
            density[i] = math.log(whole)
            slope[i], scale_slope[i] = counted * (response[i] - mean), 1 - counted - share

    def normaliser(self, response, size, log_scale):
        return 0 * log_scale - special.gammaln(response + 1)

    def mean(self, eta):
        return np.exp(eta)

    def mean_response(self, eta, scale, size=1.0):
        return (1 - scale) * np.exp(eta)

    def link(self, mean):
        return np.log(mean)

    def start(self, response, size):
        return np.log(response + 0.5)

    def sample(self, eta, size, scale, generator):
        counts = generator.poisson(np.exp(eta))
        return counts * (generator.random(counts.shape) > scale) * 1.0

    def default_scale_prior(self):
        return UniformShare()

    def describe(self):
        return "Poisson with extra zeros"


@dataclass(frozen=True)
class ZeroRegression(ExtraZeros):
    scale_name, transform, further, main = None, "log", ("zero",), POISSON

    @staticmethod
    def kernel(count, eta, response, size, log_scale, options, density, slope, scale_slope):
        for i in range(count):
            mean, share = math.exp(eta[i]), 1 / (1 + math.exp(-eta[count + i]))
            own = (1 - share) * math.exp(response[i] * eta[i] - mean)
            whole = own + share * (response[i] == 0)
            counted = own / whole if response[i] == 0 else 1.0
            density[i], scale_slope[i] = math.log(whole), 0.0
            slope[i], slope[count + i] = counted * (response[i] - mean), 1 - counted - share

    def information(self, eta, response, size, log_scale, at_mode):
        gradient = self.evaluate(eta[None], response, size, np.zeros(1))[1][0]
        own = [np.exp(eta[0]) * np.where(response > 0, 1, 0.1), np.full(len(size), 0.2)]
        return gradient, np.eye(2)[..., None] * own

    def mean(self, eta):
        return special.expit(-eta[..., 1, :]) * np.exp(eta[..., 0, :])

    def mean_response(self, eta, scale, size=1.0):
        return self.mean(eta)

    def start(self, response, size):
        return np.array([np.log(response + 0.5), 0 * response])

    def sample(self, eta, size, scale, generator):
        return super().sample(eta[..., 0, :], size, special.expit(eta[..., 1, :]), generator)

    def default_scale_prior(self):
        return 1.0


COUNTS = np.repeat([0, 1, 2, 3, 4, 5, 7], [14, 3, 5, 7, 5, 4, 2])
LOG_MEAN, LOGIT = (grid.ravel() for grid in np.mgrid[0:2.2:150j, -5:2:200j])


def chances(values):
    share, values = special.expit(LOGIT), np.reshape(values, (-1, 1))
    return share * (values == 0) + (1 - share) * stats.poisson.pmf(values, np.exp(LOG_MEAN))


def quadrature(log_prior):
    logs = np.log(chances(COUNTS)).sum(axis=0) + stats.norm(1, 0.5).logpdf(LOG_MEAN) + log_prior
    return special.softmax(logs), special.logsumexp(logs) + np.log(2.2 / 149 * 7 / 199)


def test_a_share_takes_a_beta():
    priors = {"Intercept": pw.Normal(1, 0.5), "zero": "Beta(3, 20)"}
    fit = pw.fit("y ~ 1", {"y": COUNTS}, family=ExtraZeros(), priors=priors, seed=1)
    share, found = special.expit(LOGIT), fit.summary().loc["zero"]
    weight = quadrature(stats.beta.logpdf(share, 3, 20) + stats.logistic.logpdf(LOGIT))[0]
    assert abs(found["mean"] - weight @ share) < 4.5 * found["mcse_mean"]
    assert "Beta(3, 20)" in repr(fit)


@pytest.mark.parametrize("formula", [False, True])
def test_extra_zeros_match_quadrature(formula):
    data, priors = pd.DataFrame({"y": COUNTS}), {"Intercept": pw.Normal(1, 0.5)}
    if formula:
        priors["zero~Intercept"] = pw.Normal(0, 1)
        fit = pw.fit("y ~ 1; zero ~ 1", data, family=ZeroRegression(), priors=priors, seed=1)
        name, values, log_prior = "zero~Intercept", LOGIT, stats.norm.logpdf(LOGIT)
    else:
        fit = pw.fit("y ~ 1", data, family=ExtraZeros(), priors=priors, seed=1)
        name, values, log_prior = "zero", special.expit(LOGIT), stats.logistic.logpdf(LOGIT)
    (weight, evidence), found = quadrature(log_prior), fit.summary().loc[name]
    assert abs(found["mean"] - weight @ values) < 4.5 * found["mcse_mean"]
    assert abs(found["mean"] - quadrature(log_prior + LOGIT)[0] @ values) > 9 * found["mcse_mean"]
    assert name in repr(fit)

    new, mean = fit.predict(data[:1], 0.9).iloc[0], special.expit(-LOGIT) * np.exp(LOG_MEAN)
    assert new["mean"] == pytest.approx(weight @ mean, abs=0.03)
    below = np.cumsum(chances(np.arange(20)) @ weight)
    assert [new["new_5%"], new["new_95%"]] == [0, np.searchsorted(below, 0.95)]
    assert fit.loo().elpd == pytest.approx(-np.log(1 / chances(COUNTS) @ weight).sum(), abs=0.2)
    assert fit.log_evidence().value == pytest.approx(evidence, abs=0.03)
    alone = fit.conflicts()["without_sd"][0]
    assert fit.prior_sample_size("Intercept") == pytest.approx(40 * (alone / 0.5) ** 2, rel=0.2)


def test_a_further_predictor_gets_an_intercept_and_a_default():
    data = pd.DataFrame({"y": COUNTS, "x": np.arange(40) % 3})
    assert "zero~Intercept" in pw.fit("y ~ x", data, family=ZeroRegression(), seed=1).draws
    fit = pw.fit("y ~ x; zero ~ x", data, family=ZeroRegression(), seed=1)
    assert "Flat()" not in repr(fit)
