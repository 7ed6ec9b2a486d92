"""Simulated weekly tables, and the curves written out in plain NumPy."""

import numpy as np
import pandas as pd

TERM = "saturate(adstock(tv, week | region))"
FORMULA = f"y ~ region + {TERM} + saturate(radio, hill=True)"
LIFT = "at(tv=1.2*tv) - at()"
QUICK = {"draws": 100, "chains": 2, "seed": 1}


def stock(frame, decay, column="tv"):
    """(draws, rows), for rows in any order."""
    decay = np.atleast_1d(decay)
    found = np.zeros((len(decay), len(frame)))
    for _, own in frame.reset_index(drop=True).groupby("region"):
        last = 0.0
        for row, spend in own.sort_values("week")[column].items():
            found[:, row] = last = (1 - decay) * spend + decay * last
    return found


def emax(x, half, hill=1.0):
    half, hill = (np.reshape(each, (-1, 1)) for each in (half, hill))
    return np.asarray(x) ** hill / (np.asarray(x) ** hill + half**hill)


def weekly(weeks=40, seed=0, noise=2.0):
    """Two regions, shuffled, with dates for weeks."""
    rng, count = np.random.default_rng(seed), 2 * weeks
    frame = pd.DataFrame({
        "week": np.tile(pd.date_range("2024-01-01", periods=weeks, freq="7D"), 2),
        "region": np.repeat(["north", "south"], weeks),
        "tv": rng.gamma(2, 70, count) * (rng.random(count) < 0.7),
        "radio": rng.gamma(1.5, 20, count),
    })  # fmt: skip
    mean = 100 + 60 * emax(stock(frame, 0.6), 50) + 25 * emax(frame.radio, 20, 2)
    frame["y"] = mean[0] + 5 * (frame.region == "south") + noise * rng.normal(size=count)
    return frame.sample(frac=1, random_state=seed).reset_index(drop=True)


def flat(fit):
    return {name: values.ravel() for name, values in fit.draws.items()}


def parts(fit, frame):
    """What tv and radio add in each draw and row of a whole table, under FORMULA."""
    d = flat(fit)
    tv = d[TERM][:, None] * emax(stock(frame, d["decay(tv)"]), d["half(tv)"])
    radio = emax(frame.radio, d["half(radio)"], d["hill(radio)"])
    return tv, d["saturate(radio, hill=True)"][:, None] * radio


def eta(fit, frame):
    d = flat(fit)
    level = d["Intercept"][:, None] + np.outer(d["region[T.south]"], frame.region == "south")
    return level + sum(parts(fit, frame))
