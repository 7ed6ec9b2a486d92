"""What each kind of tail does to a trial's error rates when the controls drift from their history.

    python -m benchmarks.tails [studies]

It prints the tables in docs/choosing-a-prior.md.
"""

import sys
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import priorwise as pw

# Eight placebo arms in ankylosing spondylitis (Baeten and others 2013), as RBesT gives them.
PLACEBO = {"n": [107, 44, 51, 39, 139, 20, 78, 35], "r": [23, 12, 19, 9, 39, 6, 9, 10]}


def candidates(loc: float, scale: float) -> dict[str, Any]:
    normal = pw.Normal(loc, scale)
    return {
        "no borrowing": None,
        "Normal": normal,
        "LPTN": pw.LPTN(loc, scale),
        "Student": pw.Student(loc, scale),
        "Normal.robustify(0.2)": normal.robustify(0.2),
        "Normal.robustify(0.5)": normal.robustify(0.5),
        "CTN": pw.CTN(loc, scale),
    }


def rates(
    beliefs: dict[str, Any], levels: Any, gain: float, known: dict[str, float], **options: Any
) -> pd.DataFrame:
    """The first of the controls' `levels` is the history's, and the last lies farthest off."""
    truth = pd.DataFrame({"Intercept": [*levels, levels[0]], "treated": [0] * len(levels) + [gain]})
    priors = {label: belief and {"Intercept": belief} for label, belief in beliefs.items()}
    table = pw.simulate(
        "y ~ treated", truth=truth.assign(**known), priors=priors, success="treated > 0", seed=1,
        **options,
    )  # fmt: skip
    *null, power = table["success_rate"].to_numpy().reshape(len(truth), -1)
    columns = {"no drift": null[0], "worst": np.max(null, axis=0), "farthest": null[-1]}
    return pd.DataFrame(columns | {"power": power}, index=list(beliefs)).round(3)


def scores(studies: int) -> pd.DataFrame:
    design, levels = {"treated": np.repeat([0, 1], [50, 100])}, [20, 22, 23, 24, 25, 30]
    return rates(candidates(20, 1), levels, 4, {"sigma": 10}, design=design, studies=studies)


def spondylitis(studies: int) -> pd.DataFrame:
    options: dict[str, Any] = {"family": "binomial", "trials": "n"}
    priors = {"Intercept": pw.Normal(0, 2), "sd(study)": pw.HalfNormal(1)}
    data = PLACEBO | {"study": range(8)}
    history = pw.fit("r ~ 1 + (1 | study)", data, priors=priors, seed=1, **options)
    belief = history.as_prior(new_group=True)["Intercept"]
    beliefs = candidates(belief.loc, belief.scale) | {"as_prior(new_group=True)": belief}
    levels = special.logit([0.25, 0.4, 0.5, 0.6, 0.7])
    options |= {"design": {"treated": [0, 1], "n": [6, 24]}, "threshold": 0.95, "studies": studies}
    return rates(beliefs, levels, special.logit(0.618) - levels[0], {}, **options)


if __name__ == "__main__":
    for design in (scores, spondylitis):
        print(design.__name__, design(int(sys.argv[1]) if sys.argv[1:] else 10_000), sep="\n")
