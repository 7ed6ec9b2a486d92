"""Over 100 strata: the partial likelihood, beside one that is summed event by event."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.inference.reductions.strata import by_stratum
from priorwise.inference.target.density import log_likelihoods
from priorwise.inference.target.problem import pose
from priorwise.model.existence.partial import as_differences

FORMULA = "Surv(start, stop, event) ~ x + z + offset(shift) + strata(g)"


def cohort(seed, strata=120, size=4):
    """Tied times, late entry and frequencies. z is confounded by the strata, and in large units."""
    generator, g = np.random.default_rng(seed), np.arange(strata * size) // size
    x, (z, shift) = generator.integers(2, size=len(g)), generator.normal(size=(2, len(g)))
    level = generator.normal(size=strata)[g]
    stop = np.ceil(3 * generator.exponential(np.exp(level - 0.5 * x - shift)))
    start = np.floor(stop * generator.random(len(g))) * generator.integers(2, size=len(g))
    event, copies = generator.random(len(g)) < 0.7, generator.integers(1, 3, len(g))
    columns = {"x": x, "z": 1e6 * (z + level + 50), "shift": shift, "g": g, "copies": copies}
    return pd.DataFrame({"start": start, "stop": stop, "event": event, **columns})


def fit_to(data, formula=FORMULA, **options):
    return pw.fit(formula, data, family="cox", seed=1, **{"draws": 500, **options})


def risk_sets(data):
    """The rows that have the event, and those at risk, for each stratum and time."""
    g, start, stop, event = (data[name].to_numpy() for name in ("g", "start", "stop", "event"))
    for stratum, time in set(zip(g[event], stop[event], strict=True)):
        at_risk = np.flatnonzero((g == stratum) & (start < time) & (time <= stop))
        yield at_risk[event[at_risk] & (stop[at_risk] == time)], at_risk


def log_partial(data, slopes):
    eta = data[["x", "z"]].to_numpy() @ slopes.T + data[["shift"]].to_numpy()
    total, risk = 0, np.exp(eta)
    for tied, at_risk in risk_sets(data):
        for k, row in enumerate(tied):
            total += eta[row] - np.log(risk[at_risk].sum(0) - k / len(tied) * risk[tied].sum(0))
    return total


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_is_efrons_likelihood_of_the_repeated_rows(seed):
    data = cohort(seed)
    strata, units = by_stratum(fit_to(data, freq_weights="copies").result.model)
    points = np.random.default_rng(seed).normal(size=2) + 1e-6 * np.eye(3, 2, -1)
    values, gradients = log_likelihoods(pose(strata).target, np.pad(points, [(0, 0), (0, 2)]), True)
    expected = log_partial(data.loc[data.index.repeat(data.copies)], points / units)
    assert values == pytest.approx(expected, rel=1e-10)
    assert gradients[0, :2] == pytest.approx((expected[1:] - expected[0]) / 1e-6, abs=2e-3)


@pytest.mark.parametrize("belief", [pw.Normal(1, 0.2), pw.LPTN(-0.1, 0.05)])
def test_the_posterior_and_the_conflict_table_match_quadrature(belief):
    data, axes = cohort(0), (np.linspace(-0.6, 1.6, 221), np.linspace(0, 4e-7, 41)[1:] - 5e-9)
    fit = fit_to(data, priors={"x": belief, "z": pw.Flat()}, bounds={"z": (0, None)}, draws=1000)
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    alone = log_partial(data, grid)
    weights = special.softmax(
        alone + belief.shape.log_density((grid[:, 0] - belief.loc) / belief.scale)
    )
    found = fit.summary()
    assert list(found.index) == ["x", "z"]
    assert (np.abs(found["mean"] - weights @ grid) < 4 * found.mcse_mean).all()
    assert found.sd.to_numpy() == pytest.approx(
        np.sqrt(np.diag(np.cov(grid.T, aweights=weights))), rel=0.1
    )
    row, without = fit.conflicts().iloc[0], special.softmax(alone) @ grid[:, 0]
    assert row.without_mean == pytest.approx(without, abs=0.15 * row.without_sd)
    assert abs(found["mean"].x - without) > 4 * found.mcse_mean.x


@pytest.mark.parametrize("seed", range(3))
def test_the_kept_differences_imply_all_those_within_risk_sets(seed):
    data = cohort(seed, 101, 6)
    model, own = fit_to(data, draws=100).result.model, data[data.g < 8]
    labelled = replace(model.rows, matrix=np.eye(len(data), len(own)))
    kept = as_differences(replace(model, rows=labelled)).rows.matrix
    kept = {(row.argmax(), row.argmin()) for row in kept if row.any()}
    every = {(i, j) for tied, at_risk in risk_sets(own) for i in tied for j in at_risk if i != j}
    links = np.eye(len(own), dtype=int)
    links[*zip(*kept, strict=True)] = 1
    assert kept < every
    assert np.linalg.matrix_power(links, 6)[*zip(*every, strict=True)].all()


def test_separation_within_strata_is_found():
    data = cohort(0).assign(start=0)
    data["x"] = data.groupby("g").stop.rank(method="dense") + data.g % 7
    with pytest.raises(pw.PriorwiseError, match=r"No posterior exists.*'x'.*separation"):
        fit_to(data, priors=pw.Flat())
    assert fit_to(data, priors={"x": pw.Normal(-1, 0.2)}).conflicts().verdict[0] == "untestable"


@pytest.mark.slow
def test_hazard_ratios_are_printed_saved_and_reported(tmp_path):
    data = cohort(0)
    fit = fit_to(data, priors={"x": pw.Normal(0.5, 0.2).robustify()})
    assert "hazard ratio" in str(fit)
    assert "passed for proportional hazards" in str(fit)
    fit.save(tmp_path / "fit.pw")
    assert str(pw.load(tmp_path / "fit.pw")) == str(fit)
    ratio = fit.contrast(data[:1].assign(x=1), data[:1].assign(x=0), kind="hazard_ratio")
    assert ratio["mean"].item() == pytest.approx(np.exp(fit.draws["x"]).mean())
    fit.report(tmp_path / "fit.html")
    assert "no baseline hazard" in (tmp_path / "fit.html").read_text()
    for answer in (
        fit.loo,
        fit_to(data).log_evidence,
        fit.residuals,
        lambda: fit.predict(data[:1]),
    ):
        with pytest.raises(pw.PriorwiseError, match="needs a baseline hazard"):
            answer()


def test_hazards_that_cross_within_pairs_fail_their_check():
    generator, x = np.random.default_rng(0), np.arange(600) % 2
    stop = generator.weibull(1 + 2 * x) * np.repeat(generator.lognormal(0, 0.1, 300), 2)
    data = pd.DataFrame({"stop": stop, "x": x, "g": np.arange(600) // 2})
    assert not fit_to(data, "Surv(stop, stop > 0) ~ x + strata(g)").check().passed.item()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA + " + (1 | copies)", {}, "takes no group term"),
        (FORMULA, {"cluster": "g"}, "takes no cluster="),
        (FORMULA, {"priors": pw.Horseshoe(slab=2)}, "takes no horseshoe's slab"),
        (FORMULA + " + g", {}, "g never varies within"),
        ("Interval(start, stop) ~ x + strata(g)", {}, "takes no Interval"),
        ("Surv(stop, g < 0) ~ x + strata(g)", {}, "nothing can be compared"),
    ],
)
def test_what_it_cannot_take_is_refused(formula, options, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        fit_to(cohort(0), formula, **options)


@pytest.mark.slow
def test_strata_may_outnumber_the_columns_that_a_formula_may_have():
    data = cohort(0, 40_000, 2).assign(start=0, shift=0, stop=lambda d: d.stop + d.index % 2 / 2)
    data.loc[60:, "x"] = 0  # a rare exposure, whose few pairs a coreset must keep
    data["z"] *= data.index >= 60
    found = (
        fit_to(data, "Surv(stop, event) ~ x + z + strata(g)", priors=pw.Flat()).summary().loc["x"]
    )
    first = data.sort_values("stop").groupby("g").head(1).query("event")
    counts = first.x[first.x != data.x.to_numpy()[first.index ^ 1]].value_counts()
    mean = special.psi(counts[1]) - special.psi(counts[0])  # the hazard ratio is beta prime
    assert found["mean"] == pytest.approx(mean, abs=4 * found.mcse_mean)
    assert found.sd == pytest.approx(np.sqrt(special.polygamma(1, counts).sum()), rel=0.1)
