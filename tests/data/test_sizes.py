"""Rows with no exposure, and trials that are computed."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import priorwise as pw
from priorwise.data.prepare import prepare
from priorwise.families import resolve

pytestmark = pytest.mark.filterwarnings("error")
RATES = "y ~ scale(x) + g + offset(log(t))"


@pytest.fixture
def data():
    generator = np.random.default_rng(0)
    t = generator.uniform(1, 3, 40) * (np.arange(40) % 10 > 0)
    y, misses = generator.poisson(2 * t), generator.poisson(3, 40)
    g = np.where(t > 0, generator.choice([*"ab"], 40), "idle")
    return pd.DataFrame({"x": generator.normal(size=40), "g": g, "t": t, "y": y, "misses": misses})


def fit(formula, data, family, **options):
    return pw.fit(formula, data, family=family, draws=200, seed=1, **options)


def test_rows_with_no_exposure_take_no_part(data):
    found, known = (
        fit(RATES, rows, "poisson", missing="raise") for rows in (data, data[data.t > 0])
    )
    assert_frame_equal(found.summary(), known.summary())
    assert "Left out 4 of 40 rows with zero exposure" in " ".join(repr(found).split())
    predicted = found.predict(data)
    assert_frame_equal(predicted[data.t > 0], known.predict(data[data.t > 0]))
    assert predicted["mean"][data.t == 0].isna().all()
    assert_frame_equal(found.update(". ~ . - g").summary(), known.update(". ~ . - g").summary())


def test_a_stream_leaves_them_out_too(data):
    found = prepare(RATES, dd.from_pandas(data, 3), family=resolve("poisson"), stream=True)
    assert (found.count, found.design.names[-1]) == (36, "g[T.b]")


def test_events_with_no_exposure_are_refused(data):
    with pytest.raises(pw.PriorwiseError, match="No complete row has any exposure"):
        prepare(RATES, data[data.t == 0])
    data.loc[10, "y"] = 1
    with pytest.raises(pw.PriorwiseError, match=r"Row 11 of .* no exposure, yet `y` is not zero"):
        prepare(RATES, data)


@pytest.mark.parametrize("trials", ["y + misses", "20"])
def test_computed_trials_are_as_their_column(data, trials, tmp_path):
    whole = data.assign(n=data.eval(trials))
    known = fit("y ~ x + t", whole, "binomial", trials="n")
    fit("y ~ x + t", data, "binomial", trials=trials).save(tmp_path / "fit.pw", rows=True)
    found = pw.load(tmp_path / "fit.pw")
    assert_frame_equal(found.summary(), known.summary())
    assert_frame_equal(found.predict(data), known.predict(whole))
    assert_frame_equal(found.slopes("x", data=data), known.slopes("x", data=whole))
    assert_frame_equal(found.update(". ~ . - t").summary(), known.update(". ~ . - t").summary())


def test_what_computed_trials_read(data):
    found = prepare("y ~ .", data[["y", "misses", "x"]], trials="y + misses")
    assert found.design.names == ("Intercept", "x")
    assert (found.design.encode(data[["x", "misses"]]).rows.size == 1).all()
    named = prepare("y ~ x", data.assign(**{"y + misses": 50}), trials="y + misses")
    assert (named.rows.size == 50).all()


@pytest.mark.parametrize(
    ("trials", "message"),
    [
        ("y + mises", "no column `mises`. Did you mean `misses`"),
        ("all misses", "no column `all misses`"),
        ("scale(misses)", "no column `scale"),
        ("y - misses", "of `y - misses` is -"),
    ],
)
def test_wrong_trials_are_refused(data, trials, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        prepare("y ~ x", data, trials=trials)


def test_trials_cannot_come_from_a_response_that_is_simulated(data):
    with pytest.raises(pw.PriorwiseError, match="trials cannot be computed from it"):
        pw.prior_predictive("y ~ x", data.drop(columns="y"), family="binomial", trials="y + misses")
