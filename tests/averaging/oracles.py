"""Model averages by brute force, from the textbook densities."""

import itertools

import numpy as np
from scipy import special, stats

import priorwise as pw

LOG_G = np.arange(-40, 70, 0.05)


def g_rule(prior, n):
    """Values of g and their log masses, from the textbook densities."""
    g = np.exp(LOG_G)
    if isinstance(prior, pw.GPrior):
        return np.array([float(n)]), np.zeros(1)
    if isinstance(prior, pw.ZellnerSiow):
        return g, stats.invgamma.logpdf(g, 0.5, scale=n / 2) + LOG_G + np.log(0.05)
    unit = n if isinstance(prior, pw.HyperGN) else 1
    return g, stats.lomax.logpdf(g, 0.5, scale=unit) + LOG_G + np.log(0.05)


def one_model(x, y, prior):
    """Each g's share of the Bayes factor, and the Student t of the coefficients given that g."""
    n, k = x.shape
    centred, total = x - x.mean(0), ((y - y.mean()) ** 2).sum()
    inverse = np.linalg.inv(centred.T @ centred)
    slopes = inverse @ centred.T @ y
    ratio = ((y - y.mean() - centred @ slopes) ** 2).sum() / total
    g, mass = g_rule(prior, n)
    terms = mass + (n - 1 - k) / 2 * np.log1p(g) - (n - 1) / 2 * np.log1p(g * ratio)
    s, variance = g / (1 + g), total * (1 + g * ratio) / (1 + g) / (n - 1)

    def law(lead, row, noise=0):
        at = row - lead * x.mean(0)
        spread = noise + lead / n + s * (at @ inverse @ at)
        return lead * y.mean() + s * (at @ slopes), np.sqrt(variance * spread)

    return terms, law


class Brute:
    def __init__(self, data, prior):
        x, y = data.drop(columns="y").to_numpy(), data["y"].to_numpy()
        self.df = len(y) - 1
        self.members = np.array(list(itertools.product([False, True], repeat=x.shape[1])))
        terms, self.laws = zip(*(one_model(x[:, m], y, prior) for m in self.members), strict=True)
        log_prior = -np.log(special.comb(x.shape[1], self.members.sum(1)))
        self.weights = special.softmax(np.array(terms) + log_prior[:, None])
        self.inclusion = self.weights.sum(1) @ self.members

    def linear(self, row, noise=0):
        """The mean, the sd and the distribution function of row @ coefficients."""
        pairs = zip(self.laws, self.members, strict=True)
        loc, scale = np.array([law(row[0], row[1:][m], noise) for law, m in pairs]).swapaxes(0, 1)
        mean = (self.weights * loc).sum()
        variance = self.weights * ((loc - mean) ** 2 + scale**2 * self.df / (self.df - 2))

        def cdf(value):
            return (self.weights * special.stdtr(self.df, (value - loc) / (scale + 1e-300))).sum()

        return mean, np.sqrt(variance.sum()), cdf


def by_quadrature(data, beliefs):
    """Inclusion and the mean slope of x0, with beliefs on x0 and x1 and the g-prior on x2."""
    centred, n = (data - data.mean()).to_numpy(), len(data)
    x, z, y = centred[:, :2], centred[:, 2:3], centred[:, 3]
    sigma, axis = np.exp(np.linspace(-1.2, 1.6, 45)), np.arange(-5, 5, 0.025)
    members = np.array(list(itertools.product([0, 1], repeat=3)))
    masses, firsts = [], []
    for member in members:
        form = np.eye(n) - member[2] * n / (1 + n) * z @ np.linalg.pinv(z)
        a, b = (axis if inside else np.zeros(1) for inside in member[:2])
        grid = np.stack(np.meshgrid(a, b, indexing="ij"), -1)
        squares = (
            y @ form @ y - 2 * grid @ (x.T @ form @ y) + (grid @ (x.T @ form @ x) * grid).sum(-1)
        )
        mass = 0
        for value in sigma:
            prior = [
                np.exp(belief.logpdf(axis, sigma=value)) * 0.025 if inside else np.ones(1)
                for belief, inside in zip(beliefs, member, strict=False)
            ]
            mass += np.outer(*prior) * value ** (1 - n) * np.exp(-squares / (2 * value**2))
        masses.append(mass.sum() / (1 + n) ** (member[2] / 2))
        firsts.append(mass.sum(1) @ a / mass.sum())
    weights = np.array(masses) / sum(masses)
    return weights @ members, weights @ firsts
