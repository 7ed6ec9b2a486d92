"""Data for model averages, and a way to send them to the sampler."""

import numpy as np
import pandas as pd

import priorwise as pw
from priorwise.inference.plan import using


def table(rows, columns, slopes=(), correlation=0.5, noise=1.0, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, columns))
    for j in range(1, columns):
        x[:, j] = correlation * x[:, j - 1] + np.sqrt(1 - correlation**2) * x[:, j]
    data = pd.DataFrame(x + 1, columns=[f"x{j}" for j in range(columns)])
    y = 2 + x[:, : len(slopes)] @ np.array(slopes, float) + noise * generator.normal(size=rows)
    return "y ~ " + " + ".join(data), data.assign(y=y)


def soil_table():
    _, data = table(45, 2, [0.5])
    soil = np.tile(["clay", "loam", "sand"], 15)
    return data.assign(soil=soil, y=data["y"] + 0.7 * (soil == "sand") * data["x0"])


def sampled(*arguments, **options):
    """An average by the sampler, however small the problem."""
    with using("subsets"):
        return pw.average(*arguments, **options, seed=1)


def assert_within_error(found, exact):
    assert found.converged
    assert found.inclusion_mcse.any()
    np.testing.assert_array_less(abs(found.inclusion - exact), 4.5 * found.inclusion_mcse + 1e-3)
