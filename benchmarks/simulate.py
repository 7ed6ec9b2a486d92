"""10,000 simulated trials beside 100 nutpie fits of one: `python -m benchmarks.simulate`."""

import argparse
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import priorwise as pw
from benchmarks.target import target_of
from benchmarks.workloads import Problem

STUDIES, FITS = 10_000, 100
TIMED_FITS = 3  # each needs compiling, which is not timed; the fastest stands for all
PATIENTS, EARLIER = 150, 200
VARIANTS = ("one look", "three looks", "history", "three looks and history")
LOOKS = {"looks": [1 / 3, 2 / 3, 1], "threshold": [0.9997, 0.993, 0.9775], "futility": 0.2}
TIMES = ("exponential", "weibull", "lognormal", "loglogistic", "cox")


class Trial(NamedTuple):
    """The truth has middling power, at which the most studies are borderline."""

    family: Any
    truth: dict[str, float]
    width: float | None = 0.2  # of an LPTN belief on the true intercept
    terms: str = "treated"

    @property
    def formula(self) -> str:
        return f"{'Surv(time, event)' if self.family in TIMES else 'y'} ~ {self.terms}"


_COVARIATES = {"x": 0.3, "z": 0.0}
TRIALS = {
    "gaussian": Trial("gaussian", {"Intercept": 0, "treated": 0.3, "sigma": 1}, 0.1),
    "binomial": Trial("binomial", {"Intercept": -1, "treated": 0.6}),
    "poisson": Trial("poisson", {"Intercept": 0, "treated": 0.3}),
    "negative_binomial": Trial(
        "negative_binomial", {"Intercept": 0, "treated": 0.35, "dispersion": 0.6}
    ),
    "ordinal": Trial(
        pw.families.Ordinal(levels=[0, 1, 2, 3]),
        {"treated": 0.6, "cut[0]": -1, "cut[1]": 0, "cut[2]": 1},
        None,
    ),
    "three-arms": Trial(
        "gaussian",
        {"Intercept": 0, "treated": 0.35, "high": 0.1, "sigma": 1},
        0.1,
        "treated + high",
    ),
    "covariates": Trial(
        "gaussian",
        {"Intercept": 0, "treated": 0.3, "sigma": 1} | _COVARIATES,
        0.1,
        "treated + x + z",
    ),
    "binomial-covariates": Trial(
        "binomial", {"Intercept": -1, "treated": 0.6} | _COVARIATES, 0.2, "treated + x + z"
    ),
    "exponential": Trial("exponential", {"Intercept": -3, "treated": 0.4}),
    "weibull": Trial("weibull", {"Intercept": -3.6, "treated": 0.4, "shape": 1.2}),
    "lognormal": Trial("lognormal", {"Intercept": 2.5, "treated": 0.35, "sigma": 1}),
    "loglogistic": Trial("loglogistic", {"Intercept": 2.5, "treated": 0.35, "sigma": 0.6}),
    "cox": Trial("cox", {"Intercept": -3.6, "treated": 0.4, "shape": 1.2}, None),
}


def compare(seed: int, peer: bool, names: Iterable[str] = TRIALS) -> Iterator[str]:
    """A line of the report for each trial and variant. nutpie always fits the plain trial."""
    for name in names:
        trial, generator = TRIALS[name], np.random.default_rng(seed)
        design = _patients(trial, np.resize([0, 1, 2], PATIENTS), generator)
        old = _patients(trial, np.zeros(EARLIER), generator)
        priors = on_effect = {"treated": pw.Normal(0, 5)}
        if trial.width:
            priors = on_effect | {"Intercept": pw.LPTN(trial.truth["Intercept"], trial.width)}
        problem = Problem(trial.formula, design, {"family": trial.family, "priors": priors})
        theirs = FITS * _nutpie_seconds(problem, seed) if peer else None
        for variant in VARIANTS:
            plan = {"family": trial.family, "truth": trial.truth, "priors": {"own": priors}}
            plan |= LOOKS if "looks" in variant else {}
            plan |= {"entry": "entry"} if trial.family in TIMES else {}
            if "history" in variant:
                plan |= {"history": pw.History(old), "priors": {"drift": on_effect}}
            seconds = _seconds(trial.formula, design.assign(time=design["follow_up"]), plan, seed)
            line = f"simulate, {name}, {variant}: {STUDIES:,} trials in {seconds:.2f} s"
            if theirs:
                line += (
                    f", {FITS} nutpie fits in {theirs:.1f} s: {theirs / seconds:.1f}× (target 1×)"
                )
            yield line


def _patients(trial: Trial, arm: np.ndarray, generator: np.random.Generator) -> pd.DataFrame:
    """With responses from the truth. They enter over 12 months, and the trial closes at 30."""
    count, truth = len(arm), trial.truth
    x, z = generator.normal(size=(2, count))
    rows = pd.DataFrame({"treated": 1 * (arm > 0), "high": 1 * (arm > 1), "x": x, "z": z})
    eta = truth.get("Intercept", 0) + rows.to_numpy() @ [truth.get(name, 0) for name in rows]
    if cuts := [value for name, value in truth.items() if name.startswith("cut")]:
        y = np.searchsorted(cuts, generator.logistic(eta))
    elif trial.family in ("exponential", "weibull", "cox"):
        y = (generator.exponential(np.exp(-eta))) ** (1 / truth.get("shape", 1))
    else:
        scale = truth.get("sigma", truth.get("dispersion", 1))
        y = pw.families.resolve(trial.family).sample(eta, 1, scale, generator)
    entry = np.linspace(0, 12, count)
    time, event = np.minimum(y, 30 - entry), 1 * (y <= 30 - entry)
    return rows.assign(y=y, entry=entry, follow_up=30 - entry, time=time, event=event)


def _seconds(formula: str, design: pd.DataFrame, plan: dict, seed: int) -> float:
    """Of the process's CPU time, after a few trials have compiled it all."""
    pw.simulate(formula, design, **plan, success="treated > 0", studies=20, seed=seed + 1)
    start = time.process_time()
    pw.simulate(formula, design, **plan, success="treated > 0", studies=STUDIES, seed=seed)
    return time.process_time() - start


def _nutpie_seconds(trial: Problem, seed: int) -> float:
    from benchmarks import nuts_trials

    name, target = pw.families.resolve(trial.options["family"]).name, target_of(trial)
    return min(nuts_trials.seconds(name, target, 1000, seed + at) for at in range(TIMED_FITS))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulate", description=__doc__)
    parser.add_argument("trial", nargs="*", help=f"any of {', '.join(TRIALS)}; default all")
    parser.add_argument("--no-peer", action="store_true", help="time priorwise alone")
    parser.add_argument("--seed", type=int, default=1, help="of the data and of every sampler")
    given = parser.parse_args()
    if unknown := set(given.trial) - set(TRIALS):
        parser.error(f"no trial {', '.join(unknown)}; choose from {', '.join(TRIALS)}")
    for line in compare(given.seed, not given.no_peer, given.trial or TRIALS):
        print(line, flush=True)


if __name__ == "__main__":
    main()
