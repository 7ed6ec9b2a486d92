"""Compile the samplers once. Parallel test workers would otherwise each compile them at once."""

import numpy as np
import pandas as pd

import priorwise as pw
from priorwise.inference.plan import using

if __name__ == "__main__":
    x, z, y = np.random.default_rng(0).normal(size=(3, 60))
    data = pd.DataFrame({"x": x, "z": z, "y": y, "g": np.arange(60) % 6})
    data = data.assign(spend=np.exp(x), week=np.arange(60))
    for method, formula, priors in (
        ("dense", "y ~ x", pw.LPTN(0, 1)),
        ("dense", "y ~ saturate(adstock(spend, week))", None),
        ("by_level", "y ~ x + (1 | g)", pw.LPTN(0, 1)),
        ("shrinkage", "y ~ x + z", pw.Horseshoe()),
    ):
        with using(method):
            pw.fit(formula, data, priors=priors, draws=200, seed=1).summary()
