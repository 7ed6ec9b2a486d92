"""A message on separation names the rows that are separated, and no others."""

import numpy as np
import pandas as pd
import pytest

import priorwise as pw

PLACES = np.arange(60)
DATA = pd.DataFrame({"arm": np.tile([*"abc"], 20), "t": PLACES % 2, "x": np.sin(PLACES)})
DATA = DATA.assign(dose=DATA.t + 1, other=1 * (PLACES % 12 < 6))
QUICK = {"draws": 50, "chains": 1, "seed": 1}


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize(
    ("terms", "zeros", "words"),
    [
        ("t", "t == 1", "rows picked out by 't' all"),
        ("t + x", "t == 0", "the reference rows, with 't' at zero, all"),
        ("arm", "arm == 'a'", "the reference rows, with 'arm[T.b]' and 'arm[T.c]' at zero, all"),
        ("dose", "dose == 1", "the rows with 'dose' at 1 all"),
        ("dose", "dose == 2", "the rows with 'dose' at 2 all"),
        ("arm * t", "arm == 'b' and t == 0", "with 'arm[T.b]' at 1 and 'arm[T.b]:t' at 0 all"),
        ("arm + t", "arm == 'a' or t == 1", "some rows, set apart from the rest by"),
    ],
)
def test_a_refusal_names_the_rows_with_no_events(family, terms, zeros, words):
    data = DATA.assign(y=DATA.other * ~DATA.eval(zeros))
    with pytest.raises(pw.PriorwiseError, match="separation") as refusal:
        pw.fit(f"y ~ {terms}", data, family=family, priors=pw.Flat(), **QUICK)
    assert words in str(refusal.value)


def test_rows_that_have_both_outcomes_are_not_said_to_have_one():
    with pytest.raises(pw.PriorwiseError, match="predicted perfectly by 't' in every row"):
        pw.fit("y ~ t", DATA.assign(y=DATA.t), family="binomial", priors=pw.Flat(), **QUICK)


@pytest.mark.filterwarnings("ignore::priorwise.PriorwiseWarning")
def test_the_printout_names_a_control_arm_with_no_events():
    fit = pw.fit("y ~ t", DATA.assign(y=DATA.t * DATA.other), family="poisson", **QUICK)
    assert "The reference rows, with 't' at zero, all have" in " ".join(str(fit).split())
