"""Looks, criteria, thresholds, sizes and interim forecasts, against exact sums and closed forms."""

import functools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.cli import main
from priorwise.studies.simulation.sizing import Search

ARMS = pd.DataFrame({"t": [0, 1], "n": [20, 40]})
BINARY = {"family": "binomial", "trials": "n", "success": "t > 0", "seed": 1}
NORMAL = {"freq_weights": "n", "sigma": 1, "priors": {"flat": None}, "success": "t > 0", "seed": 1}
NO_EFFECT = {"Intercept": 0, "t": 0}
WIDE = {"Intercept": pw.Normal(0, 1.5), "t": pw.Normal(0, 1.5)}
GRID = np.linspace(-6, 6, 240, endpoint=False) + 0.025


@functools.cache
def chances(controls, treated, margin=0.0):
    """P(t > margin) under WIDE, for every pair of counts, by quadrature over both arms' logits."""
    p, gap = special.expit(GRID), GRID - GRID[:, None]
    prior = stats.norm.pdf(GRID, 0, 1.5)[:, None] * stats.norm.pdf(gap, 0, 1.5)
    first, second = (stats.binom.pmf(np.arange(n + 1)[:, None], n, p) for n in (controls, treated))
    inside = np.clip((gap - margin) / 0.05 + 0.5, 0, 1)
    return (first @ (prior * inside) @ second.T) / (first @ prior @ second.T)


def counts(controls, treated, level, effect):
    rates = special.expit([level, level + effect])
    return np.outer(
        *map(
            stats.binom.pmf, map(np.arange, (controls + 1, treated + 1)), (controls, treated), rates
        )
    )


def within(found, exact, studies=4000):
    return abs(found - exact) < 3.5 * np.sqrt(exact * (1 - exact) / studies)


@pytest.mark.parametrize("layout", ["trials", "freq_weights"])
def test_looks_and_criteria_match_exact_sums(layout):
    from scipy.signal import convolve2d

    found = pw.simulate(
        "y ~ t", ARMS, family="binomial", **{layout: "n"}, priors={"wide": WIDE}, seed=1,
        truth={"Intercept": -0.5, "t": 0.9}, success={"t > 0": [0.97, 0.9], "t > 0.8": 0.5},
        looks=[0.5, 1], futility=0.6, studies=4000,
    ).iloc[0]  # fmt: skip
    half = counts(10, 20, -0.5, 0.9)
    wins = (chances(10, 20) > 0.97) & (chances(10, 20, 0.8) > 0.5)
    goes = ~wins & (chances(10, 20) >= 0.6)
    end = convolve2d(half * goes, half) * (chances(20, 40) > 0.9)
    early, both = half[wins].sum(), end[chances(20, 40, 0.8) > 0.5].sum()
    assert within(found["success_rate"], early + both)
    assert not within(found["success_rate"], early + end.sum())
    assert within(found["stopped_early"], 1 - half[goes].sum())
    assert found["mean_size"] == pytest.approx(60 - 30 * found["stopped_early"])


# One-sided 0.025 at three equal looks: Jennison and Turnbull (2000), tables 2.1 and 2.3.
POCOCK, OBRIEN_FLEMING = np.full(3, 2.289), 2.004 * np.sqrt(3 / np.arange(1, 4))
THIRDS = {"truth": NO_EFFECT, "looks": [1 / 3, 2 / 3, 1], **NORMAL}
EQUAL = {"t": [0, 1], "n": [6, 6]}


@pytest.mark.parametrize("studies", [2000, pytest.param(50_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("boundary", [POCOCK, OBRIEN_FLEMING], ids=["Pocock", "O'Brien-Fleming"])
def test_classical_boundaries_hold_their_rate_and_are_found(boundary, studies):
    cuts = special.ndtr(boundary)
    found = pw.simulate("y ~ t", EQUAL, threshold=cuts, studies=studies, **THIRDS)
    assert within(found["success_rate"][0], 0.025, studies)
    shape = special.ndtr(0.8 * boundary) if np.ptp(boundary) else None
    alpha = stats.beta.ppf(0.9501, 0.025 * studies + 1, 0.975 * studies)  # which allows 0.025
    plan = {"threshold": shape, "studies": studies, "alpha": alpha, **THIRDS}
    found = pw.calibrate("y ~ t", EQUAL, **plan).loc["flat"]
    assert special.ndtri(found["threshold"]) == pytest.approx(
        boundary if np.ptp(boundary) else boundary[0], rel=4.5 / np.sqrt(studies)
    )
    assert 0.024 < found["worst_rate"] <= 0.025


def test_the_true_rate_at_the_threshold_found_seldom_exceeds_alpha():
    plan = {"truth": NO_EFFECT, "studies": 400, "alpha": 0.1, **NORMAL}
    cuts = [
        pw.calibrate("y ~ t", EQUAL, **plan | {"seed": seed})["threshold"] for seed in range(30)
    ]
    rates = 1 - np.ravel(cuts)  # exactly, under flat priors
    assert np.sum(rates > 0.1) <= stats.binom.ppf(0.999, 30, 0.05)
    assert rates.mean() > 0.07


@pytest.mark.slow
def test_calibrating_counts_holds_the_exact_worst_rate():
    levels = [-1.0, 0.0, 1.0]
    plan = {"truth": {"Intercept": levels, "t": 0}, "priors": {"wide": WIDE}, **BINARY}
    found = pw.calibrate("y ~ t", ARMS, alpha=0.1, studies=4000, **plan)

    def worst(cut):
        return max(counts(20, 40, level, 0)[chances(20, 40) > cut].sum() for level in levels)

    cut, rate = found.loc["wide", ["threshold", "worst_rate"]]
    assert rate <= 0.1
    assert within(rate, worst(cut))
    assert worst(cut - 0.03) > 0.1
    again = pw.simulate("y ~ t", ARMS, threshold=found["threshold"], studies=4000, **plan)
    assert again["success_rate"].max() == pytest.approx(rate, abs=0.005)


ONE_ARM = {**BINARY, "success": "Intercept > 0", "priors": {"wide": {"Intercept": WIDE["t"]}}}


def one_arm_rate(size, level, cut):
    table = stats.binom.pmf(np.arange(size + 1)[:, None], size, special.expit(GRID))
    table *= stats.norm.pdf(GRID, 0, 1.5)
    wins = table[:, GRID > 0].sum(axis=1) / table.sum(axis=1) > cut
    return stats.binom.pmf(np.flatnonzero(wins), size, special.expit(level)).sum()


def test_a_threshold_never_parts_equal_counts():
    found = pw.calibrate("y ~ 1", {"n": [12]}, truth={"Intercept": 0}, alpha=0.05, **ONE_ARM)
    assert one_arm_rate(12, 0, found["threshold"].item()) == pytest.approx(79 / 4096)
    assert within(found["worst_rate"].item(), 79 / 4096, 10_000)


@pytest.mark.slow
def test_sample_size_finds_the_first_tooth_of_a_binary_power():
    plan = {"truth": {"Intercept": [1.2, 2]}, "threshold": 0.95, "studies": 2500, **ONE_ARM}
    powers = np.array([one_arm_rate(size, 1.2, 0.95) for size in range(1, 40)])
    found = pw.sample_size("y ~ 1", {"n": [100]}, power=0.79, **plan).iloc[0]
    assert np.argmax(powers > 0.765) < found["size"] <= np.argmax(powers > 0.815) + 1
    assert within(found["power"], powers[found["size"] - 1], 2500)


@pytest.mark.parametrize("discrete", [False, True])
def test_the_true_power_at_the_size_found_seldom_falls_short(discrete):
    generator, powers = np.random.default_rng(0), []
    for slope in generator.uniform(0.12, 0.35, 300):
        true = special.ndtr(slope * np.sqrt(np.arange(2001)) - 1.96)
        search = Search(lambda n, k, true=true: generator.binomial(k, true[n]) / k, 0.8, 2, 2, 1000)
        powers.append(true[search.smallest(100, 1000, discrete)])
    assert np.mean(np.array(powers) < 0.8) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 300)
    assert np.mean(powers) < 0.83


def test_sample_size_matches_the_normal_formula():
    found = pw.sample_size("y ~ t", ARMS, truth={"Intercept": 0, "t": 0.8}, studies=2000, **NORMAL)
    size = found["size"].item()
    assert size % 3 == 0
    assert size == pytest.approx(4.5 * (2.8016 / 0.8) ** 2, abs=6)
    assert found["power"].item() >= 0.8


@pytest.mark.parametrize("weight", [0.25, 1])
def test_a_pooled_history_gives_the_closed_form_rate(weight):
    old = pd.DataFrame({"t": 0, "y": np.exp([-1.3, 0.7]), "n": 40})
    found = pw.simulate(
        "log(y) ~ t",
        ARMS,
        history=pw.History(old, 0, weight),
        truth=NO_EFFECT,
        studies=2000,
        **NORMAL,
    )
    total = 20 + 80 * weight
    shift, spread = 0.3 * 80 * weight / total, np.sqrt(1 / 40 + 20 / total**2)
    exact = special.ndtr((shift - 1.96 * np.sqrt(1 / 40 + 1 / total)) / spread)
    assert within(found["success_rate"][0], exact, 2000)
    assert found["bias"][0] == pytest.approx(shift, abs=4 * found["bias_mcse"][0])


def test_a_history_with_drift_is_analysed_as_fit_would():
    old = pw.History({"t": 0, "y": ["no", "yes"], "n": [150, 50]}, weight=0.5)
    plan = {"family": "binomial", "freq_weights": "n", "history": old, "seed": 1}
    seen = pd.DataFrame({"t": [0, 0, 1, 1], "y": ["no", "yes"] * 2, "n": [11, 9, 20, 20]})
    fit = pw.fit("y ~ t", seen, **plan)
    # All is observed but one response, which this truth makes certain.
    design = {"t": [0, 0, 1, 1, 1], "y": [*seen["y"], None], "n": [11, 9, 20, 19, 1]}
    found = pw.simulate(
        "y ~ t", design, truth={"Intercept": 0, "t": 30}, priors={"own": None},
        success="t > 0", studies=200, **plan,
    )  # fmt: skip
    assert found["bias"][0] + 30 == pytest.approx(fit.summary()["mean"]["t"], abs=0.04)


def test_probability_of_success_matches_an_exact_sum():
    seen = {"t": [0, 1], "n": [10, 20], "y": [3, 12]}
    fit = pw.fit("y ~ t", seen, family="binomial", trials="n", priors=WIDE, seed=1, draws=2500)
    p = special.expit(GRID)
    weight = stats.norm.pdf(GRID, 0, 1.5)[:, None] * stats.norm.pdf(GRID - GRID[:, None], 0, 1.5)
    weight *= np.outer(stats.binom.pmf(3, 10, p), stats.binom.pmf(12, 20, p))
    first, second = (stats.binom.pmf(np.arange(n + 1)[:, None], n, p) for n in (10, 20))
    law = first @ weight @ second.T / weight.sum()
    exact = law[chances(20, 40)[3:14, 12:33] > 0.95].sum()
    found = fit.probability_of_success({"t": [0, 1], "n": [10, 20]}, "t > 0", 0.95)
    assert found == pytest.approx(exact, abs=0.025)


def test_probability_of_success_matches_the_normal_formula_and_has_a_command(tmp_path, capsys):
    seen = {"t": [0, 1], "y": [0, 0.5], "n": [20, 20]}
    fit = pw.fit("y ~ t", seen, freq_weights="n", sigma=1, seed=1)
    exact = special.ndtr((0.5 * np.sqrt(10) - 1.96 * 0.5) / np.sqrt(0.75))
    pd.DataFrame({"t": [0, 1], "n": 60}).to_csv(rest := tmp_path / "rest.csv", index=False)
    fit.save(saved := tmp_path / "fit.pw", rows=True)
    command = ["interim", str(saved), str(rest), "--success", "t > 0", "--studies", "3000"]
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["probability_of_success"]
    assert found == pytest.approx(exact, abs=0.03)
    fit.save(saved)
    assert main(command) == 2
    assert "rows=True" in capsys.readouterr().err


def test_the_commands_give_the_librarys_tables(tmp_path, capsys):
    ARMS.to_csv(path := tmp_path / "design.csv", index=False)
    common = [str(path), "y ~ t", "--freq-weights", "n", "--sigma", "1", "--seed", "1"]
    common += ["--truth", "Intercept=0", "--studies", "200", "--looks", "0.5,1", "--prior", "flat:"]
    common += ["--success", "t > 0", "--success", "t > 0.1: 0.5", "--futility", "0.1"]
    plan = {**NORMAL, "looks": [0.5, 1], "futility": 0.1, "studies": 200}
    plan["success"] = {"t > 0": None, "t > 0.1": 0.5}
    for name, effect, cuts in [
        ("simulate", 1, [0.99, 0.9]),
        ("calibrate", 0, [0.999, None]),
        ("sample-size", 1, [0.99, 0.9]),
    ]:
        command = [name, *common, "--truth", f"t={effect}", "--threshold", "{},{}".format(*cuts)]
        function = getattr(pw, name.replace("-", "_"))
        table = function("y ~ t", ARMS, truth=NO_EFFECT | {"t": effect}, threshold=cuts, **plan)
        assert main([*command, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["rows"] == table.to_dict("records")
        assert main(command) == 0
        assert "P(t > 0.1) > 0.5, at looks 0.5, 1" in " ".join(capsys.readouterr().out.split())


def test_looks_take_their_share_of_every_arm_in_any_order_of_rows():
    from priorwise.api.trial import read_trial

    design = pd.DataFrame({"t": np.repeat([0, 1], [12, 24]), "x": np.arange(36.0) ** 0.5})
    design["sex"] = np.repeat([0, 1, 0, 1], [4, 8, 12, 12])
    plan = {"truth": NO_EFFECT | {"x": 0, "sex": 0}, "priors": {"flat": None}, "sigma": 1}
    plan |= {"success": "t > 0", "looks": [0.25, 0.5, 1]}
    looks = read_trial("y ~ t + x + sex", design, plan, True).plans[0].cases()[0].looks
    cells = [design.iloc[look.rows].groupby(["t", "sex"]).size().tolist() for look in looks[:2]]
    assert cells == [[1, 2, 3, 3], [2, 4, 6, 6]]
    assert set(looks[0].rows) < set(looks[1].rows)


def test_the_figure_parts_error_from_power():
    truth = pd.DataFrame([(a, b) for a in (-1, 0, 1) for b in (0, 0.5)], columns=["Intercept", "t"])
    table = pw.simulate("y ~ t", ARMS, truth=truth, studies=40, **NORMAL)
    figure = pw.plot(table[::-1].reset_index(drop=True), kind="drift")
    assert [axes.get_ylabel() for axes in figure.axes] == ["false-positive rate", "power"]
    for axes, (_, rows) in zip(figure.axes, table.groupby("t"), strict=True):
        assert axes.lines[0].get_ydata().tolist() == rows["success_rate"].tolist()


EFFECT = {"truth": {"Intercept": 0, "t": 0.5}}


@pytest.mark.parametrize(
    ("function", "changes", "words"),
    [
        (pw.simulate, {"looks": [0.7, 0.3, 1]}, "out of order"),
        (pw.simulate, {"looks": [30, 60]}, "must end at 1"),
        (pw.simulate, {"looks": [0.01, 1]}, "an arm is empty"),
        (pw.simulate, {"looks": [0.5, 1], "threshold": [0.9] * 3}, "one for each look"),
        (pw.simulate, {"futility": 0.2}, "Add looks"),
        (pw.simulate, {"looks": [0.5, 1], "futility": 0.99}, "not below the threshold"),
        (pw.simulate, {"success": {"t > 0": 0.9}, "threshold": 0.9}, "leave threshold out"),
        (pw.simulate, {"success": {"t > 0": 95}}, "threshold of 't > 0'"),
        (pw.simulate, {"threshold": {"other": 0.9}}, "none for the priors 'flat'"),
        (pw.simulate, {"history": pw.History({"t": [0, 0]})}, "In the history"),
        (pw.calibrate, EFFECT, "no false positive"),
        (pw.calibrate, {"studies": 20}, "too few"),
        (pw.calibrate, {"lookz": 1}, "Did you mean 'looks'"),
        (pw.calibrate, {"priors": {"sure": {"t": pw.Normal(3, 0.1)}}}, "No threshold holds"),
        (pw.sample_size, {}, "No size reaches"),
        (pw.sample_size, {**EFFECT, "power": 80}, "power must be"),
        (
            pw.sample_size,
            {"truth": {"Intercept": 0, "t": 1e-4}, "sigma": None, "freq_weights": None, **BINARY},
            "No size reaches a power of 0.8 beyond Monte Carlo error: 9,999,999",
        ),
    ],
)
def test_bad_plans_are_refused(function, changes, words):
    with pytest.raises(pw.PriorwiseError, match=words):
        function("y ~ t", ARMS, **{"truth": NO_EFFECT, "studies": 200, **NORMAL, **changes})


@pytest.mark.slow
def test_any_number_of_cores_gives_the_same_tables():
    plan = {"priors": {"wide": WIDE}, "looks": [0.5, 1], "studies": 2600, **BINARY}
    for function, effect in ((pw.simulate, 1), (pw.calibrate, 0), (pw.sample_size, 2)):
        truth = {"Intercept": 0, "t": effect}
        one, two = (function("y ~ t", ARMS, truth=truth, jobs=jobs, **plan) for jobs in (1, 2))
        pd.testing.assert_frame_equal(one, two, check_exact=True)
