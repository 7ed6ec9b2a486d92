"""A conclusion with the beliefs and without, its Monte Carlo error, and close calls."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import priorwise as pw
from priorwise.cli import main
from priorwise.studies.conclusion import without_borrowing

CHILD = ("y ~ 1", {"y": [-2.0]})
ADULTS = pw.LPTN(1.44, 0.36)


def child(belief=ADULTS, **options):
    return pw.fit(*CHILD, sigma=1.4, priors={"Intercept": belief}, **{"seed": 1} | options)


def chance_above(cut):
    """P(Intercept > cut) for `child()`, on a grid."""
    grid = np.linspace(-15, 15, 300_001)
    prior = np.exp(ADULTS.shape.log_density((grid - ADULTS.loc) / ADULTS.scale))
    density = prior * stats.norm.pdf(grid, -2, 1.4)
    return density[grid > cut].sum() / density.sum()


def test_data_that_point_to_harm_strain_the_belief_and_are_never_said_to_agree(tmp_path):
    strained, calm = child(), child(pw.LPTN(-1.5, 1))
    assert strained.conflicts().verdict[0] == "strained"
    assert "lean against" in str(strained)
    for fit in (strained, calm):
        fit.report(tmp_path / "page.html", event="Intercept > 0")
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert "Without the beliefs it is 7.7%" in page
        for text in (page, str(fit), json.dumps(fit.to_dict())):
            assert "data agree" not in text
            assert "consistent with" not in text


def test_without_the_beliefs_is_the_fit_that_has_none():
    data, priors = pw.example("poverty"), {"urban": pw.Normal(0, 0.01), "graduates": pw.LPTN(0, 1)}
    event, formula = "urban < -0.04", "poverty ~ graduates + urban"
    fit, plain = pw.fit(formula, data, priors=priors, seed=1), pw.fit(formula, data)
    table = fit.conclusion(event)
    assert list(table.probability) == pytest.approx([f.probability(event) for f in (fit, plain)])
    assert table.mcse.iloc[0] > table.mcse.iloc[1] == 0
    assert len(plain.conclusion(event)) == 1
    assert plain.to_dict(event=event)["conclusion"]["without_beliefs"] is None


def test_the_error_is_that_of_repeated_runs():
    tables = [child(seed=seed, draws=250).conclusion("Intercept > 1") for seed in range(60)]
    runs = pd.DataFrame([table.iloc[0] for table in tables])
    scores = (runs.probability - chance_above(1)) / runs.mcse
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.35  # 1 ± 0.09


def test_a_close_call_gets_more_draws_on_a_copy():
    fit, truth = child(), chance_above(0)
    before, error = fit.draws["Intercept"], fit.conclusion("Intercept > 0").mcse.iloc[0]
    far, near, tie = (
        fit.conclusion("Intercept > 0", truth - gap).iloc[0] for gap in (0.1, 1.5 * error, 0)
    )
    assert (far.decision, far.draws) == ("above", 4000)
    assert near.decision == "above"
    assert near.draws > 4000
    assert (tie.decision, tie.draws) == ("too close to tell", 64_000)
    assert tie.mcse < error / 3
    np.testing.assert_array_equal(fit.draws["Intercept"], before)


def test_an_event_that_holds_in_every_draw_is_not_certain():
    row = child(draws=100).conclusion("Intercept > -30", 0.99999).iloc[0]
    assert (row.probability, row.decision) == (1, "too close to tell")


def test_where_there_is_no_answer_without_the_beliefs_it_says_why(tmp_path):
    twins = pw.example("poverty").assign(twin=lambda frame: frame.urban)
    fit = pw.fit("poverty ~ urban + twin", twins, priors={"twin": pw.Normal(0, 1)}, seed=1)
    without = fit.to_dict(event="twin > 0", threshold=0.9)["conclusion"]["without_beliefs"]
    assert (without["probability"], without["decision"]) == (None, None)
    assert "no posterior exists" in without["note"]
    counts = pw.fit("y ~ 1", {"y": [3, 5]}, family="poisson", priors={"Intercept": ADULTS}, seed=1)
    counts.save(tmp_path / "counts.pw")
    close = counts.probability("Intercept > 1.4")
    table = pw.load(tmp_path / "counts.pw").conclusion("Intercept > 1.4", close)
    assert table.decision.iloc[0] == "too close to tell"
    assert "without its rows" in table.note.iloc[1]


@pytest.mark.parametrize("command", ["fit", "sensitivity"])
def test_the_command_line_concludes_without_a_report(command, tmp_path, capsys):
    pd.DataFrame(CHILD[1]).to_csv(path := tmp_path / "child.csv", index=False)
    words = [command, str(path), "y ~ 1", "--sigma", "1.4", "--prior", f"Intercept={ADULTS!r}"]
    words += ["--seed", "1", "--threshold", "0.9"]
    assert main(words) == 2
    words += ["--conclusion", "Intercept > 0"]
    assert main(words) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "draws). That is above the threshold of 90%. Without the beliefs it is 7.7%" in text
    assert main([*words, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["conclusion"]
    assert found["probability"] == pytest.approx(chance_above(0), abs=4 * found["mcse"])
    assert found["without_beliefs"]["probability"] == pytest.approx(stats.norm.cdf(-2 / 1.4))


def test_an_arm_with_no_events_has_an_answer_under_the_default_priors(tmp_path):
    arms = {"drug": [0, 1], "n": [6, 24], "y": [0, 5]}
    priors = {"Intercept": pw.Beta(11, 32).robustify()}
    fit = pw.fit("y ~ drug", arms, family="binomial", trials="n", priors=priors, seed=1)
    wanted = fit.update(priors=None).conclusion("drug > 0").iloc[0]
    found = fit.conclusion("drug > 0").loc["without beliefs"]
    assert found.probability == pytest.approx(wanted.probability, abs=5 * wanted.mcse)
    fit.report(tmp_path / "page.html", event="drug > 0", threshold=0.7)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "So the conclusion is reversed by borrowing." in page
    assert "depend on the default prior" in page
    fit.save(tmp_path / "fit.pw", rows=True)
    assert pw.load(tmp_path / "fit.pw").conclusion("drug > 0").equals(fit.conclusion("drug > 0"))


@pytest.mark.parametrize(
    ("formula", "family", "key", "others", "borrows"),
    [
        ("yes ~ x + z + w", "binomial", "at(x=0)", {"z": "Flat()", "w": pw.Ridge(1)}, False),
        ("count ~ x + z", "poisson", "x", {"*": pw.Flat()}, True),
        ("count ~ x + z; zero ~ w", "zero_inflated_poisson", "zero~w", {}, True),
        ("Surv(time, yes) ~ x + z", "weibull", "shape", {}, False),
        ("Surv(time, yes) ~ x + z", "cox", "x", {}, False),
        ("level ~ x + z", "ordinal", "x", {}, True),
        ("level ~ x + z", "categorical", "x", {}, True),
        ("yes ~ saturate(time) + x", "binomial", "saturate(time)", {}, False),
    ],
)
def test_without_borrowing_has_the_priors_of_a_plain_fit(formula, family, key, others, borrows):
    generator = np.random.default_rng(2)
    data = pd.DataFrame(generator.normal(3, 1, (120, 3)), columns=[*"xzw"])
    data = data.assign(yes=data.index % 2, level=data.index % 3, count=generator.poisson(1, 120))
    data["time"] = generator.exponential(size=120)
    quick = {"family": family, "draws": 300, "chains": 2, "seed": 1}
    plain = pw.fit(formula, data[:80], priors=others, **quick)
    history = [pw.History(data[80:])] * borrows
    fit = plain.update(priors={key: pw.Normal(0, 1), **others}, history=history)
    found, wanted = without_borrowing(fit.result).model, plain.result.model
    places = [found.names.index(name) for name in wanted.names]
    sites = [site for site in found.sites if site.weights[places].any()]
    for site, other in zip(sites, wanted.sites, strict=True):
        own = np.append(site.weights[places], site.belief.loc) / site.belief.scale
        plain = np.append(other.weights, other.belief.loc) / other.belief.scale
        assert own * np.sign(own @ plain) == pytest.approx(plain)
    assert [block.label for block in found.blocks] == [block.label for block in wanted.blocks]
