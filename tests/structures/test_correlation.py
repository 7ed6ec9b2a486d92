"""Correlation matrices by their partial correlations, and the LKJ prior on them."""

import numpy as np
import pytest
from scipy import stats

import priorwise as pw
from priorwise.priors.parse import parse_prior
from priorwise.structures.correlation import cholesky_of, pairs, partial_priors, partials_of


def correlations(partials):
    lower = cholesky_of(partials)
    return lower @ lower.mT


@pytest.mark.parametrize("size", [2, 3, 6])
def test_the_parameters_are_partial_correlations(size):
    partials = np.random.default_rng(size).uniform(-0.95, 0.95, len(pairs(size)))
    matrix = correlations(partials)
    assert np.diag(matrix) == pytest.approx(1)
    for r, (i, j) in zip(partials, pairs(size), strict=True):
        kept = [*range(j), j, i]
        precision = np.linalg.inv(matrix[np.ix_(kept, kept)])
        assert r == pytest.approx(-precision[-1, -2] / np.sqrt(np.diag(precision)[-2:].prod()))
    sds = np.arange(1, size + 1)[:, None]
    assert partials_of(sds * cholesky_of(partials)) == pytest.approx(partials)


@pytest.mark.parametrize(("eta", "size"), [(1, 2), (2, 3), (0.7, 5)])
def test_independent_partials_give_the_lkj_density(eta, size):
    def gap(z):
        steps, below = 1e-6 * np.eye(len(z)), np.tril_indices(size, -1)
        change = correlations(np.tanh(z + steps)) - correlations(np.tanh(z - steps))
        volume = np.linalg.slogdet(change[:, below[0], below[1]])[1]
        own = sum(law.log_density(at) for law, at in zip(laws, z, strict=True))
        return own - volume - (eta - 1) * np.linalg.slogdet(correlations(np.tanh(z)))[1]

    laws = partial_priors(pw.LKJ(eta), size, "cor(g)")
    points = np.random.default_rng(0).normal(0, 0.8, (5, len(laws)))
    assert np.ptp([gap(z) for z in points]) < 1e-6
    shape, r = laws[0].shape, np.tanh(0.4)
    wanted = stats.beta(shape, shape, -1, 2).pdf(r) * (1 - r * r)
    assert np.exp(laws[0].log_density(0.4)) == pytest.approx(wanted)


def test_a_number_is_every_correlation():
    matrix = correlations(np.array(partial_priors(-0.3, 4, "cor(g)")))
    assert matrix == pytest.approx(1.3 * np.eye(4) - 0.3)
    with pytest.raises(pw.PriorwiseError, match=r"between -0\.333 and 1"):
        partial_priors(-0.4, 4, "cor(g)")


def test_lkj_is_read_from_text():
    assert parse_prior(repr(pw.LKJ())) == parse_prior("lkj(eta=2)") == pw.LKJ(2)
