"""The size of a study that has groups, clusters or series."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.api.trial import read_trial
from priorwise.studies.simulation.growth import Growth

SITE = np.repeat(np.arange(6), 12)
DESIGN = pd.DataFrame(
    {"site": SITE, "by_site": SITE % 2, "t": [0, 1] * 36, "visit": [0, 1, 2] * 24}
)
DESIGN = DESIGN.assign(id=np.arange(72) // 3, by_id=np.arange(72) // 3 % 2)
SPREADS = {"sd(site)": 0.3, "sd(id)": 0.5, "sd(visit)": 0.1, "ar": 0.5}
TRUTH = {"Intercept": 0, "t": 0.5, "by_site": 0.5, "by_id": 0.5, "sigma": 1, **SPREADS}
PLAN = {"truth": TRUTH, "priors": {"own": None}, "seed": 1}


def grown(right, size, grow=None, design=DESIGN, **options):
    given = {**PLAN, "success": f"{right.split()[0]} > 0", **options}
    trial = read_trial(f"y ~ {right}", design, given, covering=False)
    (plan,) = trial.plans
    growth = Growth.of(plan.analysis.prepared, plan.arms, grow)
    return growth, trial.resized(plan, growth, size)


@pytest.mark.parametrize(
    ("right", "grow", "size", "rows", "levels"),
    [
        ("t + (1 | site)", None, 144, 144, [6]),
        ("t + (1 | site)", "site", 9, 108, [9]),
        ("by_site + (1 | site)", None, 4, 48, [4]),
        ("by_site + (1 | site)", "rows", 144, 144, [6]),
        ("by_site + (1 | site) + (1 | id)", None, 20, 240, [20, 80]),
        ("by_site + (1 | site) + (1 | visit)", None, 20, 240, [20, 3]),
        ("by_id + (1 | site) + (1 | id)", None, 48, 144, [6, 48]),
        ("t + (1 | id)", None, 30, 90, [30]),
    ],
)
def test_centres_fill_and_other_groups_multiply(right, grow, size, rows, levels):
    model = grown(right, size, grow)[1].analysis.model()
    assert model.rows.matrix[:, 1].mean() == pytest.approx(0.5, abs=0.02)
    assert len(model.rows.size) == rows
    assert [len(set(group.levels)) for group in model.groups] == levels
    assert [len(set(group.level)) for group in model.rows.groups] == levels


def test_series_clusters_and_a_history_keep_their_own_levels():
    series = grown("by_id + ar(visit | id)", 50)[1].analysis.model().rows.series
    assert np.bincount(series.level).tolist() == [3] * 50
    plan = grown("by_site", 10, cluster="site")[1]
    for member in (plan.analysis.prepared.clusters.member, plan.scenarios[0].clusters[0]):
        assert np.bincount(member).tolist() == [12] * 10
    old = pw.History(DESIGN[:24].assign(y=np.arange(24) / 24))
    rows = grown("by_site + (1 | site)", 10, history=old)[1].analysis.model().rows
    assert np.bincount(rows.groups[0].level).tolist() == [12] * 12


@pytest.mark.parametrize(
    ("right", "grow", "design", "words"),
    [
        ("t + (1 | site)", "centre", DESIGN, r"one of \['site'\]"),
        ("t", "site", DESIGN, "It may be 'rows'"),
        ("by_id + ar(visit | id)", "rows", DESIGN, "cannot repeat its times"),
        ("by_site", "site", DESIGN.assign(y=[1, np.nan] * 36), "Every `site` has observed rows"),
    ],
)
def test_a_growth_that_cannot_be_is_refused(right, grow, design, words):
    options = {"cluster": "site", "truth": TRUTH | {"sd(site)": 0}} if "y" in design else {}
    with pytest.raises(pw.PriorwiseError, match=words):
        grown(right, 10, grow, design, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("arm", "inflation"), [("by_site", 1 + 12 * 0.3**2), ("t", 1)])
def test_the_size_follows_the_design_effect(arm, inflation):
    known = {"priors": {"known": {"sd(site)": 0.3}}, "sigma": 1, "success": f"{arm} > 0"}
    found = pw.sample_size(f"y ~ {arm} + (1 | site)", DESIGN, studies=300, **PLAN | known).iloc[0]
    sought = 0.8 + 1.645 * (0.8 * 0.2 / 300) ** 0.5
    exact = 4 * inflation * (special.ndtri([0.975, sought]).sum() / 0.5) ** 2
    assert found["size"] == pytest.approx(exact, rel=3 / 300**0.5)
    expected = ("site", found["size"] / 12) if inflation > 1 else ("rows", 6)
    assert (found["grew"], found["groups"]) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "design", "options"),
    [
        ("y ~ by_site + (1 | site)", DESIGN, {"success": "mean(by_site=1) > mean(by_site=0)"}),
        (
            "y ~ by_site + (1 | site)",
            DESIGN.assign(y=np.where(SITE, np.nan, 0.1 * DESIGN["id"])),
            {},
        ),
        ("y ~ by_site + ar(visit | id)", DESIGN, {"looks": [0.5, 1]}),
        ("y ~ by_site", DESIGN, {"cluster": "site"}),
        (
            "y ~ by_site + (1 | site)",
            DESIGN[::12].assign(n=30),
            {"family": "binomial", "trials": "n"},
        ),
        (
            "Surv(time, died) ~ by_site + (1 | site)",
            DESIGN.assign(time=2),
            {"family": "exponential"},
        ),
    ],
)
def test_other_designs_with_groups_get_a_size(formula, design, options):
    plan = PLAN | {"truth": TRUTH | {"by_site": 1.2}, "success": "by_site > 0", **options}
    found = pw.sample_size(formula, design, studies=20, **plan).iloc[0]
    assert found["power"] >= 0.8
    assert 4 <= found["groups"] <= 40
