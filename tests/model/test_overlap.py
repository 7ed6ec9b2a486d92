"""A history that holds today's rows is refused, and one that only resembles them is not."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.data.prepare import prepare
from priorwise.model.overlap import refuse_overlap


def patients(seed, count):
    """Every study has the same arms and doses."""
    random = np.random.default_rng(seed)
    arm, dose = np.resize([0, 1], count), np.arange(count) / 10
    return pd.DataFrame(
        {
            "arm": arm,
            "dose": dose,
            "age": random.normal(50, 10, count),
            "score": random.normal(arm, 1),
            "whole": random.normal(120, 15, count).round(),
            "yes": 1 * (random.random(count) < 0.4),
            "steep": 1 * (random.logistic(size=count) < 5 * (dose - 5)),
            "precise": (20 * dose + random.normal(0, 0.2, count)).round(),
            "n": 10 + np.arange(count),
            "r": random.binomial(10 + np.arange(count), special.expit(dose)),
        }
    )


def is_refused(formula, today, old, **options):
    try:
        refuse_overlap(prepare(formula, today, history=[pw.History(old)], **options))
    except pw.PriorwiseError as error:
        return "count twice" in str(error)
    return False


TODAY, OLD = patients(0, 100), patients(1, 400).query("arm == 0")
POOLED = pd.concat([OLD, TODAY])
MEASURED = ["score ~ arm", "yes ~ arm + age", "whole ~ age"]


@pytest.mark.parametrize("formula", [*MEASURED, "whole ~ arm", "yes ~ arm"])
def test_a_copy_or_a_pooled_table_is_refused(formula):
    assert is_refused(formula, TODAY, TODAY.copy())
    assert is_refused(formula, TODAY, POOLED)


@pytest.mark.parametrize("formula", MEASURED)
def test_measured_rows_are_found_in_any_order_and_in_part(formula):
    assert is_refused(formula, TODAY, POOLED.sample(frac=0.7, random_state=0))


@pytest.mark.parametrize(
    "formula",
    ["whole ~ arm", "yes ~ arm", "yes ~ dose", "steep ~ dose", "precise ~ dose", "r ~ dose"],
)
def test_other_patients_in_the_same_design_are_not(formula):
    options = {"trials": "n"} if formula.startswith("r") else {}
    for seed in range(12):
        count = (6, 30, 120)[seed % 3]
        assert not is_refused(formula, patients(seed, count), patients(99 + seed, count), **options)


def test_equal_totals_and_rows_written_out_from_them_are_not():
    totals = pd.DataFrame({"arm": [0, 1], "r": [12, 24], "n": [50, 50]})
    assert not is_refused("r ~ arm", totals, totals.copy(), trials="n")
    for y in (np.tile(np.repeat(range(5), 12), 2), np.resize([1, 0, 0], 120)):
        rows = pd.DataFrame({"arm": np.repeat([0, 1], 60), "y": y})
        assert not is_refused("y ~ arm", rows, rows.copy())
    tallies = [patients(seed, 100).value_counts(["arm", "whole"]).reset_index() for seed in (0, 1)]
    assert not is_refused("whole ~ arm", *tallies, freq_weights="count")


def test_the_same_table_or_file_is_refused_however_short(tmp_path):
    totals = pd.DataFrame({"arm": [0, 1], "r": [12, 24], "n": [50, 50]})
    totals.to_csv(path := tmp_path / "trial.csv", index=False)
    for data, old in ((totals, totals), (path, f"{tmp_path}/./trial.csv")):
        with pytest.raises(pw.PriorwiseError, match="today's own, so they would count twice"):
            pw.fit("r ~ arm", data, family="binomial", trials="n", history=pw.History(old))
    with pytest.raises(pw.PriorwiseError, match="in the history 'all' too"):
        pw.fit("score ~ arm", TODAY, history=pw.History(POOLED, label="all"))
