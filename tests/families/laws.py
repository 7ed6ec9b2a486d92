"""Every family's probabilities, written with scipy.stats from its name alone."""

import numpy as np
from scipy import special, stats


def plain_law(name, eta, scale, size, df=4):
    mean, precision, chance = np.exp(np.minimum(eta, 300)), size / scale**2, special.expit(eta)
    if name == "beta_binomial":
        return stats.betabinom(size, chance / scale**2, special.expit(-eta) / scale**2)
    return {
        "gaussian": lambda: stats.norm(eta, precision**-0.5),
        "student": lambda: stats.t(df, eta, precision**-0.5),
        "lognormal": lambda: stats.lognorm(precision**-0.5, scale=mean),
        "gamma": lambda: stats.gamma(precision, scale=mean / precision),
        "beta": lambda: stats.beta(chance * precision, (1 - chance) * precision),
        "poisson": lambda: stats.poisson(mean),
        "negative_binomial": lambda: stats.nbinom(precision, precision / (precision + mean)),
        "binomial": lambda: stats.binom(size, chance),
    }[name]()


class Law:
    """`further` holds the linear predictors of `zero`, `df` and the scale, by name."""

    def __init__(self, name, eta, scale=1.0, size=1.0, **further):
        self.hurdle = name.startswith("hurdle_")
        self.share = special.expit(further.pop("zero", -np.inf))
        df = np.exp(further.pop("df", np.log(4)))
        scale = np.exp(*further.values()) if further else scale
        name = name.removeprefix("hurdle_").removeprefix("zero_inflated_")
        self.law = plain_law(name, eta, scale, size, df)
        self.kept = self.law.sf(0) if self.hurdle else 1.0

    def log_density(self, y):
        own = getattr(self.law, "logpmf", None) or self.law.logpdf
        with np.errstate(divide="ignore", invalid="ignore"):
            rest = np.where(self.hurdle & (y == 0), -np.inf, own(y) - np.log(self.kept))
            return np.logaddexp(np.log(self.share * (y == 0)), np.log1p(-self.share) + rest)

    def cdf(self, y):
        return 1 - (1 - self.share) * self.law.sf(y) / self.kept

    def mean(self):
        return (1 - self.share) * self.law.mean() / self.kept
