"""Which method a model gets."""

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.data.prepare import prepare
from priorwise.families import resolve
from priorwise.inference.plan import Unsuitable, fallback, plan, using
from priorwise.model.build import build_model

BELIEF = {"x0": pw.LPTN(0, 1)}


def model_of(formula, priors=None, family="gaussian"):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 100))).add_prefix("x")
    data["y"] = np.rint(np.exp(data.x1))
    if "." not in formula:
        data = data.assign(few=data.index % 8, many=data.index % 90, most=data.index % 450)
    law = resolve(family)
    return build_model(prepare(formula, data, reduce=law.gaussian), law, priors=priors)


@pytest.mark.parametrize(
    ("given", "method"),
    [
        (("y ~ x0",), "closed_form"),
        (("y ~ .", pw.Ridge()), "closed_form"),
        (("y ~ x0", BELIEF), "dense"),
        (("y ~ x0 + s(x1)", BELIEF), "marginalised"),
        (("y ~ x0 + (1 | many)", BELIEF), "marginalised"),
        (("y ~ x0 + (1 | few)", BELIEF, "poisson"), "dense"),
        (("y ~ x0 + (1 | many)", BELIEF, "poisson"), "by_level"),
        (("y ~ x0 + x1", pw.Lasso()), "dense"),
        (("y ~ .", pw.Lasso()), "shrinkage"),
        (("y ~ x0 + x1", pw.Horseshoe()), "shrinkage"),
    ],
    ids=str,
)
def test_the_cheapest_method_is_chosen_with_its_reason(given, method):
    chosen = plan(model_of(*given))
    assert chosen.method == method
    assert len(chosen.reason.split()) > 3


def test_a_method_can_be_asked_for_where_it_can_take_the_model():
    model = model_of("y ~ x0 + (1 | many)", BELIEF)
    for method in ("dense", "collapsed", "by_level"):
        with using(method):
            assert plan(model).method == method
    for method in ("closed_form", "shrinkage"):
        with using(method), pytest.raises(Unsuitable, match=method):
            plan(model)
    assert plan(model).method == "marginalised"


def test_separate_modes_fall_back_on_the_dense_sampler_where_it_has_room():
    small, large = (model_of(f"y ~ x0 + (1 | {g})", BELIEF, "poisson") for g in ("many", "most"))
    assert fallback(small, separate=True)[0]
    assert fallback(small, separate=True)[1] < fallback(small, separate=False)[1]
    assert fallback(large, separate=True) == (False, np.inf)
    with using("by_level"):
        assert not fallback(small, separate=True)[0]


def test_the_reason_is_in_the_record():
    fit = pw.fit("y ~ x", {"x": [0, 1, 2, 3], "y": [0.1, 0.9, 2.2, 2.8]}, seed=1)
    assert fit.to_dict()["method_reason"] == "errors and priors are normal"
