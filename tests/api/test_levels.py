"""A response that is a category, as users meet it: its levels, keys, refusals and answers."""

import io
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.cli import main
from priorwise.families import Categorical, Ordinal
from priorwise.families.levels import Ordered
from priorwise.families.wrapper import forwarded
from tests.families.test_categories import assert_alike, draws_of, sample, table

SCALE = ["none", "mild", "moderate", "severe"]
PAIN = sample().assign(pain=lambda data: np.array(SCALE)[data.grade])
BOTH = pytest.mark.parametrize(("left", "family"), [("grade", "ordinal"), ("mode", "categorical")])


def fit(formula, data=PAIN, family="ordinal", **options):
    return pw.fit(formula, data, family=family, seed=1, draws=300, **options)


@cache
def usual(left, family):
    return fit(f"{left} ~ x + f", family=family)


@pytest.mark.parametrize("column", [PAIN.pain, PAIN.pain.astype("category")])
def test_text_has_no_order(column):
    with pytest.raises(pw.PriorwiseError, match=r"no order.*C\(pain, levels=.*ordered=True"):
        fit("pain ~ x", PAIN.assign(pain=column))


def test_every_way_to_give_an_order_gives_one_fit(tmp_path):
    PAIN.to_csv(path := tmp_path / "pain.csv", index=False)
    ordered = PAIN.assign(pain=pd.Categorical(PAIN.pain, SCALE, ordered=True))
    ordered.to_parquet(tmp_path / "pain.parquet")
    known = fit("pain ~ x", ordered)
    assert list(known.draws) == ["x", "cut[none]", "cut[mild]", "cut[moderate]"]
    for other in (
        fit(f"C(pain, levels={SCALE}) ~ x", path),
        fit("pain ~ x", tmp_path / "pain.parquet"),
        fit("pain ~ 0 + x", family=Ordinal(levels=np.array(SCALE))),
        fit("I(10 * grade - 3.5) ~ x"),
        fit("grade ~ x", PAIN.assign(grade=(5 * PAIN.grade).astype(str))),  # "10" is above "5"
    ):
        np.testing.assert_allclose(draws_of(other), draws_of(known), atol=1e-6)


def test_a_blank_cell_leaves_whole_numbers_whole():
    with pytest.warns(pw.PriorwiseWarning, match="Dropped 1 "):
        assert "cut[0]" in list(fit("grade ~ x", PAIN.assign(grade=PAIN.grade[1:])).draws)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("x ~ z", {}, "150 levels.*50 at most"),
        ("I(0 * grade) ~ x", {"family": "categorical"}, "only the level 0"),
        ("C(pain, levels=['none', 'mild']) ~ x", {}, r"Row \d+ .*not one of the model's levels"),
        ("C(grade, levels=[0, 1, 1, 2, 3]) ~ x", {}, "level 1 twice"),
        ("C(grade, levels=[0, 1, 2, 3]) ~ x", {"family": Ordinal(levels=[3, 2, 1, 0])}, "one list"),
        ("C(grade, Sum) ~ x", {}, "only a list of levels"),
        ("Surv(g, x > 0) ~ z", {}, "column of levels"),
        ("grade ~ x; sigma ~ z", {}, "one formula"),
        ("mode ~ x; car ~ z", {"family": "categorical"}, "one formula"),
        ("mode ~ x + offset(z)", {"family": "categorical"}, "cancels"),
        ("mode ~ x", {"family": "gaussian"}, 'family="categorical"'),
        ("mode ~ x", {"family": "binomial"}, 'family="categorical"'),
        ("grade ~ x", {"family": "hurdle_ordinal"}, "no family"),
        ("grade ~ x", {"trials": "g"}, "trials has no meaning"),
        ("grade ~ x", {"priors": {"Intercept": pw.Normal(0, 1)}}, "no intercept.*cut"),
        ("grade ~ x", {"priors": {"cut": [0, 1]}}, "takes 3 numbers, not 2"),
        ("grade ~ x", {"priors": {"cut": [0, 2, 1]}}, "must rise"),
        ("grade ~ x", {"priors": {"cut": [pw.Normal(0, 1)] * 3}}, "name it"),
        ("grade ~ x", {"priors": {"cut": pw.Ridge()}}, "cutpoints have none"),
        ("grade ~ x", {"bounds": {"cut[0]": (1, None), "cut[2]": (None, 0)}}, "must rise"),
        ("grade ~ cut", {"priors": {"cut": pw.Normal(0, 1)}}, r"C\(cut\)"),
        ("mode ~ x", {"family": "categorical", "priors": {"bus~x": pw.Flat()}}, "first level"),
        ("grade ~ 1", {"priors": pw.Normal(0, 1)}, "has none.*'cut'"),
    ],
)
def test_what_has_no_meaning_is_refused_in_words(formula, options, words):
    with pytest.raises(pw.PriorwiseError, match=words):
        fit(formula, PAIN.assign(cut=PAIN.f), **options)


@pytest.mark.parametrize("levels", ["abc", {"a", "b"}, [["a"]], [None, "a"], 3])
def test_levels_must_be_a_list(levels):
    with pytest.raises(pw.PriorwiseError, match="takes a list"):
        Categorical(levels)


def test_a_term_with_no_level_stands_for_it_in_every_category():
    priors = {"z": pw.Normal(0, 1), "car~x": pw.LPTN(1, 1), "*": pw.Ridge(2), "sd(g)": 0.5}
    bounds = {"z": (0, None)}
    model = fit("mode ~ x + z + f + (1 | g)", PAIN, "categorical", priors=priors, bounds=bounds)
    assert list(model.conflicts()["key"]) == ["car~z", "rail~z", "car~x"]
    assert min(model.draws["car~z"].min(), model.draws["rail~z"].min()) >= 0
    assert [model.draws[f"sd({level}~g)"].max() for level in ("bus", "car", "rail")] == [0.5] * 3
    shrunk = [[model.result.model.names[at] for at in b.columns] for b in model.result.model.blocks]
    assert shrunk == [["car~f[T.q]", "car~f[T.r]"], ["rail~x", "rail~f[T.q]", "rail~f[T.r]"]]


def test_levels_may_have_any_names():
    names = {"bus": "a - b", "car": "sigma", "rail": "zero (0)"}
    priors = {"sigma~x": pw.LPTN(1, 1), "`zero (0)~x` - sigma~x": pw.LPTN(-2, 1)}
    model = fit("mode ~ x", PAIN.replace({"mode": names}), "categorical", priors=priors)
    assert model.probability("`zero (0)~x` < 0 < sigma~x") > 0.9
    assert "agrees" in repr(model)


def test_numbers_fix_cutpoints():
    cuts, slope = np.array([-1, 0.5, 1]), np.linspace(0, 2, 400)
    model = fit("grade ~ x", PAIN.eval("x = x + 0.5"), priors={"cut": cuts, "x": pw.Flat()})
    np.testing.assert_allclose(draws_of(model)[..., 1:] - cuts, 0, atol=1e-6)
    below = special.expit(
        np.r_[-np.inf, cuts, np.inf][:, None, None] - np.outer(PAIN.x + 0.5, slope)
    )
    mass = special.softmax(np.log(np.diff(below, axis=0)[PAIN.grade, np.arange(150)]).sum(axis=0))
    assert_alike(
        draws_of(model)[..., :1], np.random.default_rng(0).choice(slope, (9999, 1), p=mass)
    )
    assert "fixed at 0.5" in repr(model)


def test_a_belief_on_one_cutpoint_gets_a_verdict():
    priors = {"cut[0]": pw.LPTN(-1, 0.3), "cut[2]": pw.LPTN(6, 0.02)}
    model = fit("grade ~ x", priors=priors)
    assert list(model.conflicts()["verdict"]) == ["agrees", "set aside"]
    assert 20 < model.prior_sample_size("cut[0]") < 150


@pytest.mark.parametrize("family", [Ordinal, Categorical])
@pytest.mark.parametrize("empty", [0, 2, 4])
def test_a_listed_level_with_no_rows_gets_a_small_probability(family, empty):
    law = family(levels=[*SCALE[:empty], "unseen", *SCALE[empty:]])
    model = fit("pain ~ x", family=law)
    assert model.converged
    assert "No row has the level 'unseen'" in repr(model)
    assert "separation" not in repr(model)
    assert 0 < model.predict({"x": [0]})["probability[unseen]"].item() < 0.02
    flat = {"cut" if law.ordered else "Intercept": pw.Flat()}
    if law.ordered and empty == 2:  # its neighbours limit its cutpoints
        assert fit("pain ~ x", family=law, priors=flat).converged
    else:
        with pytest.raises(pw.NoPosteriorError, match="no row has the level 'unseen'"):
            fit("pain ~ x", family=law, priors=flat)


def test_a_frames_unused_category_is_left_out_unless_it_is_a_step_of_a_scale():
    data = PAIN.assign(pain=pd.Categorical(PAIN.pain, ["unseen", *SCALE], ordered=True))
    assert "has no rows at unseen: left out" in repr(fit("pain ~ x", data, "categorical"))
    assert "cut[unseen]" in fit("pain ~ x", data).draws


@pytest.mark.parametrize(
    ("family", "counts", "separated"),
    [
        ("ordinal", [(4, 0, 0), (0, 4, 0), (0, 0, 4)], True),
        ("ordinal", [(4, 3, 0), (0, 2, 5)], True),
        ("ordinal", [(4, 0, 1), (0, 4, 0), (0, 0, 4)], False),
        ("ordinal", [(0, 5, 0), (3, 0, 4)], False),
        ("categorical", [(4, 3, 0), (3, 2, 5)], True),
        ("categorical", [(0, 3, 2), (3, 2, 5)], True),  # no one level's coefficients are free alone
        ("categorical", [(2, 0, 2), (2, 3, 2), (2, 0, 2)], False),
    ],
)
def test_separation_is_refused_under_flat_priors_and_named_under_others(family, counts, separated):
    given = {"data": table(*counts), "family": family, "freq_weights": "w"}
    assert ("(separation)" in repr(fit("y ~ x", **given))) == separated
    if separated:
        with pytest.raises(pw.NoPosteriorError, match=r"x'.*\(separation\).*Normal\(0, "):
            fit("y ~ x", priors=pw.Flat(), **given)
    else:
        assert fit("y ~ x", priors=pw.Flat(), **given).converged


@BOTH
def test_collinear_columns_and_too_few_groups_are_refused(left, family):
    flat = {"*": pw.Flat(), "cut" if family == "ordinal" else "Intercept": pw.Flat()}
    with pytest.raises(pw.NoPosteriorError, match=r"I\(2 \* x\)'.* collinear"):
        fit(f"{left} ~ x + I(2 * x)", family=family, priors=flat)
    with pytest.raises(pw.NoPosteriorError, match="too few effects"):
        fit(f"{left} ~ x + (1 | g)", sample(150, 2), family, priors=flat | {"sd(g)": pw.Flat()})


@BOTH
def test_predict_and_contrast_give_each_level(left, family):
    model, new = usual(left, family), pd.DataFrame({"x": [1, None, -1], "f": "p"}, [*"uvw"])
    found, levels = model.predict(new, 0.8), model.result.design.levels
    mean, low, high = (found.filter(like=f"probability{of}[") for of in ("", "_10%", "_90%"))
    assert list(mean) == [f"probability[{level}]" for level in levels]
    np.testing.assert_allclose(mean.sum(axis=1, skipna=False), [1, np.nan, 1])
    assert np.all((low.to_numpy() < mean) & (mean < high.to_numpy()), axis=1).tolist() == [1, 0, 1]
    pd.testing.assert_frame_equal(model.predict(new[2:], 0.8), found[2:])
    change = model.contrast(new, new[2:])["mean"]
    assert list(change.index) == [(row, level) for row in "uvw" for level in levels]
    np.testing.assert_allclose(change, np.ravel(mean - mean.iloc[2]), atol=1e-12)
    average = model.contrast(new, new[2:], average=True)["mean"]["average"]
    np.testing.assert_allclose(average, change["u"] / 2)
    ratio = model.contrast(new[:1], new[2:], "ratio")
    assert np.all(
        (ratio["2.5%"] < (known := np.ravel(mean.iloc[0] / mean.iloc[2])))
        & (known < ratio["97.5%"])
    )


def test_the_two_families_can_be_compared_whatever_the_order_of_the_levels():
    fits = {
        "ordered": fit(f"C(pain, levels={SCALE}) ~ x"),
        "not": fit("pain ~ x", PAIN, "categorical"),
    }
    assert pw.compare(fits)["elpd_diff"].abs().max() < 6


@BOTH
def test_a_posterior_serves_as_the_next_prior(left, family):
    first = usual(left, family)
    second = fit(f"{left} ~ x + f", family=family, priors=first.as_prior(tails="normal"))
    assert not any(site.default for site in second.result.model.sites)
    np.testing.assert_allclose(second.summary()["sd"] / first.summary()["sd"], 0.5**0.5, rtol=0.15)
    grouped = fit(f"{left} ~ x + (1 | g)", family=family)
    key = "cut[1]" if family == "ordinal" else "car~Intercept"
    same, new = (grouped.as_prior(key, new_group=each)[key].scale for each in (False, True))
    spreads = [name for name in ("sd(g)", "sd(car~g)", "sd(bus~g)") if name in list(grouped.draws)]
    assert new**2 - same**2 == pytest.approx(sum(np.mean(grouped.draws[s] ** 2) for s in spreads))


@pytest.mark.parametrize("cut", [None, pw.Normal(0, 2)])
def test_many_cutpoints_are_drawn_from_their_prior_in_order(cut):
    family, priors = Ordinal(levels=range(21)), cut and {"cut": cut}
    found = pw.prior_predictive("y ~ x", PAIN[["x"]], family=family, priors=priors, seed=1)
    cuts = found.parameters.filter(like="cut").to_numpy()
    assert np.diff(cuts).min() > 0
    spread = cuts.std() if cut else np.sqrt(np.mean(np.diff(cuts) ** 2))
    assert spread == pytest.approx(2 if cut else 10, rel=0.03)
    np.testing.assert_allclose(found.mean[0].sum(axis=1), 1)
    assert len(found.summary()) == 150 * 21


def test_a_trial_is_simulated_around_its_observed_rows():
    design = PAIN[:60].assign(pain=PAIN.pain[:30])
    truth = {"x": [1.0], "cut[none]": -1, "cut[mild]": 0, "cut[moderate]": 1.5, "sd(g)": 0.5}
    given = {"family": "ordinal", "priors": {"none": None}, "success": "x > 0", "studies": 3}
    formula = f"C(pain, levels={SCALE}) ~ x + (1 | g)"
    found = pw.simulate(formula, design, truth=pd.DataFrame(truth), seed=1, **given)
    assert (found.attrs["observed_rows"], found["failed"].item()) == (30, 0)
    with pytest.raises(pw.PriorwiseError, match="must rise"):
        pw.simulate(formula, design, truth=pd.DataFrame(truth | {"cut[mild]": -2}), **given)
    with pytest.raises(pw.PriorwiseError, match=r"C\(y, levels="):
        pw.simulate("y ~ x", design, truth=pd.DataFrame(truth), **given)


def test_the_command_line_takes_an_order_a_link_and_fixed_cutpoints(tmp_path, capsys):
    PAIN.to_csv(data := str(tmp_path / "pain.csv"), index=False)
    options = ["--family", "ordinal", "--link", "probit", "--prior", "cut=[-0.5, 0, 1]"]
    saved = str(tmp_path / "fit.pw")
    assert not main(["fit", data, f"C(pain, levels={SCALE}) ~ x", *options, "--save", saved])
    assert "probit" in capsys.readouterr().out
    assert not main(["predict", saved, data])
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    known = special.ndtr(-0.5 - np.outer(PAIN.x, pw.load(saved).draws["x"])).mean(axis=1)
    np.testing.assert_allclose(found["probability[none]"], known, atol=1e-6)


@dataclass(frozen=True)
class OwnOrder(Ordered):
    """The ordinal family's arithmetic, in a class that is none of the library's."""

    levels: tuple = ()

    name = "ordinal"
    inner = property(lambda self: Ordinal(levels=self.levels))
    main, ratios, kernel, likelihood, ancillary_information = (
        forwarded(each, "inner")
        for each in ("main", "ratios", "kernel", "likelihood", "ancillary_information")
    )
    probabilities, start, starts, describe = (
        forwarded(each, "inner") for each in ("probabilities", "start", "starts", "describe")
    )

    def with_levels(self, levels, formulas):
        return OwnOrder(levels)


def test_a_users_own_ordered_family_gets_the_same_defaults_checks_and_printout():
    assert repr(fit("grade ~ x + f", family=OwnOrder())) == repr(usual("grade", "ordinal"))
    gappy = PAIN.assign(site=np.arange(len(PAIN)) % 40)
    with pytest.raises(pw.PriorwiseError, match="cutpoints meet"):
        fit("pain ~ x", gappy, OwnOrder(("none", "faint", *SCALE[1:])), cluster="site")
