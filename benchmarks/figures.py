"""Redraw Figures 1 to 7 of Gagnon (2022) from priorwise fits: `python -m benchmarks.figures`."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy import stats

import priorwise as pw
from priorwise.present.figures.style import ink, paper

ROWS = 100
COLOURS = ["#D55E00", "#E69F00", "#009E73", "#0072B2", "#56B4E9"]  # Okabe and Ito's
LOCATIONS, PRECISIONS = np.linspace(0, 2, 21), np.linspace(0.2, 2, 10)


def standardised(slope: float = 0.0) -> pd.DataFrame:
    """Rows with Σx² = n, this least-squares slope, and a residual sum of squares of n."""
    noise = np.random.default_rng(0).standard_normal((ROWS, 2))
    x, residual = np.linalg.qr(noise - noise.mean(axis=0))[0].T * np.sqrt(ROWS)
    return pd.DataFrame({"x": x, "y": slope * x + residual})


def papers_form(belief: Callable, location: float, precision: float) -> object:
    """The simulation study's prior, whose scale is sigma / (lambda √n)."""
    return belief(location, 1 / (precision * np.sqrt(ROWS)), per_sigma=True)


def moments(prior: object, draws: int) -> tuple[float, float]:
    """The slope's posterior mean and standard deviation, when least squares gives zero."""
    fit = pw.fit("y ~ 0 + x", standardised(), priors={"x": prior}, draws=draws, seed=1)
    row = fit.summary().loc["x"]
    return row["mean"], row["sd"]


def _panels(title: str, rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    figure = Figure((4.6 * columns, 3.4 * rows + 0.3), layout="constrained", facecolor=paper())
    figure.suptitle(title)
    return figure, figure.subplots(rows, columns)


def conflicts(title: str, beliefs: tuple[Callable, Callable], draws: int) -> Figure:
    """Figures 1 and 2: a conflict in location, and one in scale."""
    figure, panels = _panels(title, 1, 2)
    for axes, belief, slope, precision in zip(panels, beliefs, (2, 0.5), (0.5, 1.5), strict=True):
        prior, sigma = papers_form(belief, 0, precision), pw.InverseGamma(ROWS / 2, ROWS / 2)
        data, grid = standardised(slope), np.linspace(-0.4 * slope, slope + 0.5, 400)
        fit = pw.fit("y ~ 0 + x", data, priors={"x": prior}, sigma=sigma, draws=draws, seed=1)
        sigmas = stats.invgamma.ppf((np.arange(50) + 0.5) / 50, ROWS / 2, scale=ROWS / 2) ** 0.5
        marginal = np.mean([np.exp(prior.logpdf(grid, sigma=s)) for s in sigmas], axis=0)
        axes.plot(grid, marginal, "--", color=COLOURS[0], label=f"{belief.__name__} prior")
        axes.plot(
            grid, stats.norm.pdf(grid, slope, ROWS**-0.5), ":", color=ink(), label="likelihood"
        )
        posterior = stats.gaussian_kde(fit.draws["x"].ravel())(grid)
        axes.plot(grid, posterior, color=COLOURS[3], label="posterior")
        axes.set(xlabel="slope", ylabel="density", ylim=(0, 8), title=f"least squares = {slope}")
        axes.legend(frameon=False, ncols=3, fontsize="small", loc="upper center")
    return figure


def _against_normal(axes, belief) -> None:
    z = np.linspace(-6, 6, 601)
    axes.plot(z, stats.norm.pdf(z), "--", color=ink(), label="Normal(0, 1)")
    axes.plot(z, np.exp(belief.logpdf(z)), color=COLOURS[3], label=repr(belief))
    axes.set(xlabel="z", ylabel="density", ylim=(0, 0.5))
    axes.legend(frameon=False, ncols=2, fontsize="small")


def tails(title: str, belief, reach: float) -> Figure:
    """Figures 3 and 4: a density, and how much a change of scale matters far from its centre."""
    figure, (left, right) = _panels(title, 1, 2)
    _against_normal(left, belief)
    z = np.geomspace(0.1, reach, 500)
    for scale, colour in zip((0.5, 0.75, 1.5, 2), COLOURS, strict=False):
        ratio = np.exp(belief.replace(scale=scale).logpdf(z) - belief.logpdf(z))
        right.loglog(z, ratio, color=colour, label=f"c = {scale}")
    right.axhline(1, color="grey", linewidth=0.5)
    right.set(xlabel="z", ylabel="density at scale c over that at scale 1")
    right.legend(frameon=False, fontsize="small")
    return figure


def plateaus() -> Figure:
    figure, panels = _panels("Figure 5: constant tails", 1, 2)
    for axes, rho in zip(panels, (0.95, 0.98), strict=True):
        _against_normal(axes, pw.CTN(0, 1, rho=rho))
        axes.set_title(f"rho = {rho}")
    return figure


def _curves(panels, values, priors, draws: int, xlabel: str, **style) -> None:
    found = np.array([moments(prior, draws) for prior in priors])
    for axes, curve, what in zip(panels, found.T, ("mean", "sd"), strict=True):
        axes.plot(values, curve, **style)
        axes.set(xlabel=xlabel, ylabel=f"posterior {what} of the slope")


def priors_compared(draws: int) -> Figure:
    figure, panels = _panels("Figure 6: each prior as its location and its scale vary", 2, 2)
    beliefs = {"Normal": pw.Normal, "Student": pw.Student, "LPTN": pw.LPTN, "CTN": pw.CTN}
    beliefs["CTN, trace corrected"] = partial(pw.CTN, correct_trace=True)
    sweeps = [
        (LOCATIONS, [(mu, 1) for mu in LOCATIONS], "location mu, at lambda = 1"),
        (PRECISIONS, [(0.5, lam) for lam in PRECISIONS], "precision lambda, at mu = 0.5"),
    ]
    for column, (values, settings, xlabel) in zip(panels.T, sweeps, strict=True):
        _curves(column, values[[0, -1]], [pw.Flat()] * 2, draws, xlabel, color=ink(), label="Flat")
        for (label, belief), colour in zip(beliefs.items(), COLOURS, strict=True):
            priors = [papers_form(belief, *setting) for setting in settings]
            line = "--" if "," in label else "-"
            _curves(column, values, priors, draws, xlabel, color=colour, label=label, ls=line)
    panels[0, 0].legend(frameon=False, fontsize="small")
    return figure


def tails_compared(draws: int) -> Figure:
    figure, panels = _panels("Figure 7: the weight of the tails, as the location varies", 2, 3)
    kinds = [
        (pw.Student, "df", (1, 4, 10)),
        (pw.LPTN, "rho", (0.8, 0.9, 0.95, 0.99)),
        (pw.CTN, "rho", (0.9, 0.95, 0.98, 0.99)),
    ]
    for column, (kind, option, settings) in zip(panels.T, kinds, strict=True):
        beliefs = {f"{option} = {value}": partial(kind, **{option: value}) for value in settings}
        colours = [*colormaps["viridis"](np.linspace(0.3, 0.8, len(settings))), COLOURS[0]]
        for (label, belief), colour in zip(
            (beliefs | {"Normal": pw.Normal}).items(), colours, strict=True
        ):
            priors = [papers_form(belief, mu, 1) for mu in LOCATIONS]
            _curves(column, LOCATIONS, priors, draws, "location mu", color=colour, label=label)
        column[0].set(title=kind.__name__, ylim=(-0.01, 0.3))
        column[0].legend(frameon=False, fontsize="small")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.figures", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("figures"))
    parser.add_argument("--draws", type=int, default=20_000, help="in each of 4 chains")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    figures = [
        partial(conflicts, "Figure 1: normal priors", (pw.Normal, pw.Normal), given.draws),
        partial(conflicts, "Figure 2: robust priors", (pw.LPTN, pw.CTN), given.draws),
        partial(tails, "Figure 3: Student tails", pw.Student(0, 1), 1e3),
        partial(tails, "Figure 4: log-Pareto tails", pw.LPTN(0, 1), 1e12),
        plateaus,
        partial(priors_compared, given.draws),
        partial(tails_compared, given.draws),
    ]
    for number, draw in enumerate(figures, 1):
        path = given.folder / f"figure-{number}.png"
        draw().savefig(path, dpi=130)
        print(path, flush=True)


if __name__ == "__main__":
    main()
