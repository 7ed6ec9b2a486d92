"""One media mix model in priorwise and in pymc-marketing: `python -m benchmarks.marketing`.

`estimates` fits the simulated weeks with no lift test on search, a correct one and a stale one.
`timing` runs the stale case as a whole process: import, read, compile, sample and summarise.

Both sides have the same likelihood and priors, 4 chains of 1,000 draws, and one core. Two things
differ. pymc-marketing cuts the carry-over off after `LAGS` weeks. And it reads a lift test at a
settled stock, where `at(...)` builds the stock from the first week, which takes off under 1%.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time

import numpy as np
import pandas as pd

from benchmarks.market import CHANNELS, PATH, Channel

CHANNEL, BEFORE, AFTER, SD = "search", 30.0, 50.0, 3.0
TRUE_LIFT = CHANNELS[CHANNEL].steady(AFTER) - CHANNELS[CHANNEL].steady(BEFORE)
LIFTS = {"none": None, "correct": TRUE_LIFT, "stale": 45.0}
CONTROLS = ["price", "holiday"]
TOP_SD, LEVEL_SD, CONTROL_SD, SIGMA_SD, HALF_SD = 500.0, 2000.0, 200.0, 100.0, 1.0
LAGS = 26  # 0.8 to this power is 0.003
DRAWS, CHAINS, STUDENT_DF = 1000, 4, 4

# The tool, the test, and the law of the test's error. Each tool's usual law comes first.
CASES = [
    *(("priorwise", test, "LPTN") for test in LIFTS),
    ("priorwise", "stale", "Normal"),
    *(("pymc-marketing", test, "Normal") for test in LIFTS),
    ("pymc-marketing", "stale", "StudentT"),
]


def with_priorwise(weeks: pd.DataFrame, lift: float | None, law: str) -> list[np.ndarray]:
    """Draws (chains, draws) of the channel's top, half and decay."""
    import priorwise as pw

    terms = {name: f"saturate(adstock({name}, week))" for name in CHANNELS}
    priors = {"Intercept": pw.Normal(0, LEVEL_SD)}
    priors |= dict.fromkeys(CONTROLS, pw.Normal(0, CONTROL_SD))
    for name, term in terms.items():
        priors[term], priors[f"decay({name})"] = pw.Normal(0, TOP_SD), pw.Beta(1, 1)
        priors[f"half({name})"] = pw.LogNormal(np.log(weeks[name].median()), HALF_SD)
    if lift is not None:
        priors[f"at({CHANNEL}={AFTER}) - at({CHANNEL}={BEFORE})"] = getattr(pw, law)(lift, SD)
    fit = pw.fit(
        "sales ~ " + " + ".join([*terms.values(), *CONTROLS]), weeks, priors=priors,
        sigma=pw.HalfNormal(SIGMA_SD), bounds=dict.fromkeys(terms.values(), (0, None)),
        draws=DRAWS, chains=CHAINS, seed=1,
    )  # fmt: skip
    return [fit.draws[name] for name in (terms[CHANNEL], f"half({CHANNEL})", f"decay({CHANNEL})")]


def with_pymc_marketing(weeks: pd.DataFrame, lift: float | None, law: str) -> list[np.ndarray]:
    """The same. It divides sales and each spend by their greatest values, so the priors are too."""
    from pymc_extras.prior import Prior
    from pymc_marketing.mmm import MMM, GeometricAdstock, MichaelisMentenSaturation
    from xarray import DataArray

    spend, unit = weeks[list(CHANNELS)], weeks["sales"].max()
    centres = np.log(spend.median() / spend.max())
    centres = DataArray(centres.to_numpy(), {"channel": list(CHANNELS)})
    saturation = {
        "alpha": Prior("HalfNormal", sigma=TOP_SD / unit, dims="channel"),
        "lam": Prior("LogNormal", mu=centres, sigma=HALF_SD, dims="channel"),
    }
    decay = {"alpha": Prior("Beta", alpha=1, beta=1, dims="channel")}
    others = {
        "intercept": Prior("Normal", mu=0, sigma=LEVEL_SD / unit),
        "gamma_control": Prior("Normal", mu=0, sigma=CONTROL_SD / unit, dims="control"),
        "likelihood": Prior(
            "Normal", sigma=Prior("HalfNormal", sigma=SIGMA_SD / unit), dims="date"
        ),
    }
    model = MMM(
        date_column="week", target_column="sales", channel_columns=list(CHANNELS),
        control_columns=CONTROLS, model_config=others,
        adstock=GeometricAdstock(l_max=LAGS, normalize=True, priors=decay),
        saturation=MichaelisMentenSaturation(priors=saturation),
    )  # fmt: skip
    given = weeks.drop(columns="sales").astype({"week": "datetime64[ns]"}), weeks["sales"]
    model.build_model(*given)
    if lift is not None:
        test = {"channel": CHANNEL, "x": BEFORE, "delta_x": AFTER - BEFORE, "delta_y": lift}
        error = Prior(law, nu=STUDENT_DF) if law == "StudentT" else Prior(law)
        model.add_lift_test_measurements(pd.DataFrame([test | {"sigma": SD}]), likelihood=error)
    found = model.fit(
        *given, nuts_sampler="nutpie", draws=DRAWS, chains=CHAINS, cores=1, random_seed=1,
        progressbar=False,
    ).posterior  # fmt: skip
    units = {"saturation_alpha": unit, "saturation_lam": spend[CHANNEL].max(), "adstock_alpha": 1}
    return [found[name].sel(channel=CHANNEL).to_numpy() * each for name, each in units.items()]


def answers(spend: pd.Series, channel: Channel) -> dict[str, np.ndarray]:
    """The sales for each dollar spent, and for each dollar more between the test's levels."""
    lift = channel.steady(AFTER) - channel.steady(BEFORE)
    total = channel.effect(spend).sum(axis=0)
    return {"return": total / spend.sum(), "marginal": lift / (AFTER - BEFORE)}


def process(tool: str, test: str, law: str) -> None:
    """What one whole process does. Its last line holds the draws."""
    weeks = pd.read_csv(PATH)
    fit = {"priorwise": with_priorwise, "pymc-marketing": with_pymc_marketing}[tool]
    found = answers(weeks[CHANNEL], Channel(*fit(weeks, LIFTS[test], law)))
    print(json.dumps({name: draws.tolist() for name, draws in found.items()}))


def run(case: tuple[str, str, str], peer: str) -> tuple[dict[str, np.ndarray], float, float]:
    """A case's draws, and its process's seconds on the clock and on the processor."""

    def clocks() -> np.ndarray:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), used.ru_utime + used.ru_stime])

    python, start = sys.executable if case[0] == "priorwise" else peer, clocks()
    code = f"from benchmarks.marketing import process; process(*{case})"
    printed = subprocess.check_output([python, "-c", code], cwd=PATH.parents[3])
    found = json.loads(printed.splitlines()[-1])
    return {name: np.array(draws) for name, draws in found.items()}, *(clocks() - start)


def estimates(peer: str) -> None:
    from priorwise.inference.diagnostics import diagnose

    truth = answers(pd.read_csv(PATH)[CHANNEL], CHANNELS[CHANNEL])
    print("truth:", "; ".join(f"{name} {value:.2f}" for name, value in truth.items()))
    for case in CASES:
        found, _, used = run(case, peer)
        parts = (
            "{} {:.2f} ({:.2f} to {:.2f}), {:.0f} effective draws".format(
                name,
                *np.quantile(draws, [0.5, 0.025, 0.975]),
                diagnose(draws[..., None])["ess_bulk"].item(),
            )
            for name, draws in found.items()
        )
        print(f"{', '.join(case)}: {'; '.join(parts)}; {used:.1f} s", flush=True)


def timing(peer: str) -> None:
    """The median of three runs on one core, so the first may fill the caches."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for case in ("priorwise", "stale", "LPTN"), ("pymc-marketing", "stale", "Normal"):
        runs = [run(case, peer)[1:] for _ in range(3)]
        clock, used = map(statistics.median, zip(*runs, strict=True))
        print(f"{case[0]}: {clock:.1f} s, and {used:.1f} s of processor time", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["estimates", "timing"])
    parser.add_argument("--peer", default=sys.executable, help="a Python that has pymc-marketing")
    options = parser.parse_args()
    {"estimates": estimates, "timing": timing}[options.job](options.peer)
