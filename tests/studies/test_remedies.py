"""The call that a check prints runs when pasted in, and cluster= excuses only its clusters."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import priorwise as pw
from benchmarks import checks as cases
from priorwise.studies.checks import findings
from tests.studies.checked import PANEL, QUICK, failed, made

SALES = PANEL[1]


def pasted(formula, options, remedy):
    call, _, rivals = remedy.partition(" in place of ")
    formula = formula.replace(f" + {rivals}", "") if rivals else formula
    if found := re.fullmatch(r'(\w+)="(.*)"', call):
        return formula, options | {found[1]: found[2]}
    main, semicolon, further = formula.partition(";")
    return f"{main} {call}{semicolon}{further}", options


def growth(seed=0):
    generator, (child, week) = np.random.default_rng(seed), np.divmod(np.arange(400), 10)
    y = generator.normal(size=40)[child] * (5 + week) + generator.normal(0, 0.2, 400)
    return pd.DataFrame({"id": child, "week": week, "y": y})


def named(data):
    return data.assign(week="V" + data.week.astype(str))


def visits(seed=0, between_sites=0.0):
    generator, row = np.random.default_rng(seed), np.arange(600)
    site, patient = row // 40, row // 4
    y = between_sites * generator.normal(size=15)[site] + generator.normal(size=150)[patient]
    y += generator.normal(size=600)
    return pd.DataFrame({"site": site, "patient": patient, "x": site % 2, "y": y})


COUNTS = SALES.assign(y=np.random.default_rng(0).poisson(np.exp(1 + SALES.y / SALES.y.std() / 2)))
SPREADING = SALES.assign(y=(SALES.y - 0.3 * SALES.x) * np.exp(SALES.week / 10))
DATES = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * SALES.week, "D")
SPELLED = SALES.assign(week=DATES.dt.strftime("%m/%d/%Y")).sample(frac=1, random_state=0)
TREES = pd.DataFrame({"seed": SALES.store, "age": (5 * SALES.week).clip(3), "y": SALES.y})
LEVELS = SALES.assign(y=np.random.default_rng(5).normal(size=750) + 0.8 * np.sin(SALES.store))
ARMS = growth().query("week < 3").assign(arm=lambda d: 1 * (d.id < 10))
ARMS["y"] = np.random.default_rng(0).normal(0, 1 + 3 * ARMS.arm)
AGE, YEAR = np.divmod(np.arange(64), 8)
DEATHS = np.random.default_rng(0).poisson(300 * np.exp(0.03 * (AGE - 3.5) * (YEAR - 3.5)))
COHORTS = pd.DataFrame({"age": 50 + 5 * AGE, "year": 1950 + YEAR, "y": DEATHS})
CLUSTER = 'cluster="store"'
CASES = {
    "a formula for sigma": ("y ~ x; sigma ~ x", SALES, {}, "+ ar(week | store)"),
    "groups in that formula": (
        "y ~ x; sigma ~ x + (1 | week)", SALES, {}, f"{CLUSTER} in place of (1 | week)",
    ),
    "dates with the month first": ("y ~ x", SPELLED, {}, "+ ar(week | store)"),
    "times in words": ("y ~ x", named(SALES), {}, CLUSTER),
    "ages of numbered trees": ("y ~ age", TREES, {}, "+ ar(age | seed)"),
    "frequencies": ("y ~ x", SALES.assign(n=1), {"freq_weights": "n"}, CLUSTER),
    "counts in groups": (
        "y ~ x + (1 | store)", COUNTS, {"family": "poisson"}, f"{CLUSTER} in place of (1 | store)",
    ),
    "growth": ("y ~ week + ar(week | id)", growth(), {}, "+ (week | id)"),
    "levels beside a series": (
        "y ~ x + ar(week | store)", LEVELS, {}, "+ (1 | store)",
    ),
    "visits in groups": (
        "y ~ week + (1 | id)", named(growth().query("week < 6")), {},
        "+ unstructured(week | id) in place of (1 | id)",
    ),
    "spreading": ("y ~ x + week + ar(week | store)", SPREADING, {}, "; sigma ~ week"),
    "unequal arms at visits": (
        "y ~ arm + unstructured(week | id)", ARMS, {},
        'cluster="id" in place of unstructured(week | id)',
    ),
    "a few age groups": ("y ~ C(age)", COHORTS, {"family": "poisson"}, "+ C(age):year"),
    "the wrong clusters": ("y ~ x", SALES, {"cluster": "week"}, CLUSTER),
    "too fine": ("y ~ x", visits(0, 1), {"cluster": "patient"}, 'cluster="site"'),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_the_remedy_runs_and_silences_its_check(name):
    formula, data, options, wanted = CASES[name]
    check, remedy = next(iter(failed(pw.fit(formula, data, **QUICK | options)).items()))
    assert remedy == wanted
    formula, options = pasted(formula, options, remedy)
    assert check not in failed(pw.fit(formula, data, **QUICK | options))


def test_no_remedy_beside_a_learned_curve_asks_for_clusters():
    data = SPREADING.assign(x=np.exp(SPREADING.x.clip(-2, 2)))
    for formula, rows in (("week + ar(week | store)", data), ("week; sigma ~ week", data)):
        found = findings(pw.fit(f"y ~ saturate(x) + {formula}", rows[:250], **QUICK).result)
        advice = " ".join(each.advice for each in found.values())
        assert advice.strip()
        assert "cluster=" not in advice


def test_remedies_for_hazards_respect_the_strata_that_there_are():
    generator, arm = np.random.default_rng(0), np.arange(600) % 2
    data = pd.DataFrame({"arm": arm, "site": np.arange(600) % 3, "e": 1})
    data = data.assign(t=generator.weibull(0.8 + arm), x=arm + generator.normal(0, 0.1, 600))

    def remedies(right):
        return list(failed(pw.fit(f"Surv(t, e) ~ {right}", data, family="cox", **QUICK)).values())

    assert remedies("arm + strata(site)") == ["strata(site, arm) in place of arm + strata(site)"]
    assert not remedies("strata(site, arm)")
    assert remedies("x + strata(site)") == ["split the rows by period"]
    assert remedies("x") == ['; shape ~ x with family="weibull"']


def test_two_remedies_that_exclude_each_other_say_so():
    found = findings(pw.fit("y ~ x + week", SPREADING, **QUICK).result)
    assert "cannot" not in found["unequal variance"].advice  # beside ar(week | store)
    spoiled = SALES.assign(y=SALES.y + 12 * SALES.y.std() * (SALES.index == 100))
    found = findings(pw.fit("y ~ x + week", spoiled, **QUICK).result)
    assert found["outliers"].advice.endswith(
        "That cannot stand beside ar(week | store), but it can beside cluster=."
    )


def test_clusters_that_are_too_fine_do_not_blame_a_belief():
    data = visits(0, 1)
    model = smf.ols("y ~ x", data)
    fine, wide = (
        model.fit(cov_type="cluster", cov_kwds={"groups": data[by]}) for by in ("patient", "site")
    )
    belief = pw.LPTN(fine.params.x + 1.7 * wide.bse.x, 0.02)
    fit = pw.fit("y ~ x", data, cluster="patient", priors={"x": belief}, **QUICK)
    widening = findings(fit.result)["clustering"].widening["x"]
    assert widening == pytest.approx(wide.bse.x / fine.bse.x, rel=0.2)
    assert fit.conflicts()["verdict"].tolist() == ["unclear"]


def test_clusters_that_are_too_fine_are_found_in_dispersed_counts():
    data = visits(0, 1).assign(y=lambda d: np.random.default_rng(0).poisson(np.exp(3 + d.y / 3)))
    fit = pw.fit("y ~ x", data, family="poisson", cluster="patient", **QUICK)
    assert failed(fit) == {"clustering": 'cluster="site"'}


@pytest.mark.parametrize(("patients", "coded"), [(25, [5]), (100, [3, 7, 11, 15, 19, 23])])
def test_a_code_for_missing_does_not_hide_in_its_visits_own_sd(patients, coded):
    data = visits()[: 4 * patients].assign(visit=lambda d: d.index % 4)
    formula = "y ~ C(visit) + unstructured(visit | patient)"
    assert not failed(pw.fit(formula, data, **QUICK))
    data.loc[coded, "y"] = -99.99
    assert "at -99.99" in findings(pw.fit(formula, data, **QUICK).result)["outliers"].misfit


@pytest.mark.slow
def test_the_right_clusters_pass():
    spoken = 0
    for seed in range(100):
        panel = made(cases.panel, seed, units=15, times=12, correlation=0.8)[1]
        spoken += bool(failed(pw.fit("y ~ x", visits(seed), cluster="patient", **QUICK)))
        spoken += bool(failed(pw.fit("y ~ x", panel, cluster="store", **QUICK)))
    assert spoken <= 10
