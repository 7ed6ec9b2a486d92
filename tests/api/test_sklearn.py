"""The estimators, by scikit-learn's own checks and in its tools."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import priorwise as pw
from priorwise.sklearn import BayesianClassifier, BayesianRegressor
from tests.families.test_categories import sample

FEATURES = ["graduates", "urban"]


@pytest.mark.parametrize("estimator", [BayesianRegressor(), BayesianClassifier()], ids=repr)
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_many_classes_get_a_probability_and_a_row_of_coefficients_each():
    data = sample()
    X, priors = data[["x", "z"]], {"z": pw.Normal(0, 0.01), "rail~x": pw.LPTN(-0.7, 0.3)}
    for family in ("binomial", pw.families.Categorical(["car", "rail", "bus"])):
        model = BayesianClassifier(priors, family=family, random_state=1).fit(X, data["mode"])
        known = model.fit_.predict(X)[[f"probability[{name}]" for name in model.classes_]]
        np.testing.assert_allclose(model.predict_proba(X), known)
        plugged = special.softmax(X.to_numpy() @ model.coef_.T + model.intercept_, axis=1)
        np.testing.assert_allclose(plugged, known, atol=0.02)
        assert np.abs(model.coef_[:, 1]).max() < 0.01


def test_ordered_classes_need_their_order():
    data, scale = sample(), ["none", "mild", "moderate", "severe", "worst"]
    X, y = data[["x"]], np.array(scale)[data.grade]
    with pytest.raises(pw.PriorwiseError, match="no order"):
        BayesianClassifier(family="ordinal").fit(X, y)
    with pytest.raises(pw.PriorwiseError, match="takes two"):
        BayesianClassifier(family=pw.families.Binomial("probit")).fit(X, y)
    model = BayesianClassifier(family=pw.families.Ordinal(levels=scale), random_state=1).fit(X, y)
    assert list(model.classes_) == sorted(scale)
    assert list(model.predict(X[:2].assign(x=[-3, 3]))) == ["none", "severe"]
    above = special.expit(X.to_numpy() @ model.coef_.T + model.intercept_)
    np.testing.assert_allclose(above[:, 0], 1 - model.predict_proba(X)[:, 2], atol=0.02)
    ordered = pd.Series(pd.Categorical(y, scale, ordered=True))
    same = BayesianClassifier(family="ordinal", random_state=1).fit(X, ordered)
    np.testing.assert_allclose(same.predict_proba(X), model.predict_proba(X))


def test_priors_go_by_feature_name_and_predictions_match_the_fit():
    data = pw.example()
    model = BayesianRegressor({"urban": pw.LPTN(0.1, 0.02)}, random_state=1)
    mean, sd = model.fit(data[FEATURES], data.poverty).predict(data[FEATURES], return_std=True)
    assert model.fit_.conflicts().verdict.tolist() == ["set aside"]
    table = model.fit_.predict(data)
    np.testing.assert_allclose(mean, table["mean"])
    np.testing.assert_allclose(mean, data[FEATURES] @ model.coef_ + model.intercept_)
    np.testing.assert_allclose(2 * 1.96 * sd, table["new_97.5%"] - table["new_2.5%"], rtol=0.06)


def test_wide_collinear_and_constant_columns_fit_and_classes_may_be_separable():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(15, 30))
    X[:, 1], X[:, 2] = X[:, 0], 7.0
    model = BayesianRegressor(random_state=0).fit(X, 3 * X[:, 0])
    assert model.coef_[0] == pytest.approx(model.coef_[1])
    assert model.coef_[2] == 0
    labels = np.where(X[:, 0] > 0, "up", "down")
    assert BayesianClassifier(random_state=0).fit(X[:, :4], labels).score(X[:, :4], labels) > 0.9


def test_a_grid_search_over_priors_runs_across_processes():
    data = pw.example()
    pipeline = make_pipeline(StandardScaler(), BayesianRegressor(random_state=0))
    grid = {"bayesianregressor__priors": [pw.Normal(9, 0.01), pw.Ridge()]}
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2).fit(data[FEATURES], data.poverty)
    assert search.best_params_ == {"bayesianregressor__priors": pw.Ridge()}
    alone = cross_val_score(search.best_estimator_, data[FEATURES], data.poverty, cv=3)
    assert search.best_score_ == pytest.approx(alone.mean())


@pytest.mark.parametrize("total", [1e-300, 0.01, 1, 2, 5])
@pytest.mark.parametrize("estimator", [BayesianRegressor, BayesianClassifier])
def test_weights_too_small_to_be_counts_are_relative(estimator, total):
    data = pw.example()
    X, y = data[FEATURES], data.poverty if estimator is BayesianRegressor else data.poverty > 14
    weights = np.linspace(0.5, 1.5, len(y))
    small, plain = (
        estimator(random_state=0).fit(X, y, sample_weight=each)
        for each in (total * weights / len(y), weights)
    )
    np.testing.assert_allclose(small.coef_, plain.coef_, rtol=0.1)


def test_frequency_weights_that_come_to_too_little_are_named():
    data = pw.example()
    for call in (pw.fit, pw.average):
        with pytest.raises(pw.PriorwiseError, match=r"`w` add up to 1\. .*their mean"):
            call("poverty ~ urban", data.assign(w=1 / len(data)), freq_weights="w")
    with pytest.warns(pw.PriorwiseWarning, match="add up to 4"):
        pw.fit("poverty ~ urban", data.assign(w=4 / len(data)), freq_weights="w")
    halved = {"r": [20], "n": [100], "w": [0.5]}  # a power prior on one study's counts
    with warnings.catch_warnings(action="error"):
        pw.fit("r ~ 1", halved, family="binomial", trials="n", freq_weights="w", seed=1)


@pytest.mark.parametrize("intercept", [True, False])
def test_numpy_scalars_serve_for_any_option(intercept):
    data = pw.example()
    plain = {"fit_intercept": intercept, "draws": 50, "chains": 2, "random_state": 3}
    for estimator, y, more in (
        (BayesianRegressor, data.poverty, {"family": "gaussian", "sigma": 2}),
        (BayesianClassifier, data.poverty > 14, {"family": "binomial"}),
    ):
        options = plain | more | {"priors": pw.Normal(0, 1)}
        scalars = {name: np.array([value])[0] for name, value in options.items()}
        one, other = (estimator(**each).fit(data[FEATURES], y) for each in (options, scalars))
        np.testing.assert_array_equal(one.coef_, other.coef_)
        np.testing.assert_array_equal(one.predict(data[FEATURES]), other.predict(data[FEATURES]))
