"""Advice on the command line names its options, and in Python the keyword arguments."""

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.cli import main
from priorwise.cli.spelling import as_options


@pytest.mark.parametrize(
    ("library", "command"),
    [
        ('Refit with cluster="home state".', "Refit with --cluster 'home state'."),
        ("with cluster='a\"b' in place of (1 | g)", "with --cluster 'a\"b' in place of (1 | g)"),
        ('Try family="lptn", or draws=4000.', "Try --family lptn, or --draws 4000."),
        ("Give var_weights=, a column", "Give --var-weights, a column"),
        ("set sigma, with sigma=None.", "set sigma, without --sigma."),
    ],
)
def test_keywords_become_options(library, command):
    assert as_options(library) == command


@pytest.mark.parametrize("text", ["at(x=log(2), family='a')", "`my cluster=1`", "subfamily=2"])
def test_a_users_own_words_stay(text):
    assert as_options(text) == text


@pytest.mark.filterwarnings("ignore::priorwise.PriorwiseWarning")
def test_the_printed_remedy_can_be_typed(tmp_path, capsys):
    generator, state = np.random.default_rng(0), np.tile(np.arange(30), 8)
    x, y = generator.normal(size=(2, 30))[:, state] + 0.5 * generator.normal(size=(2, 240))
    data = pd.DataFrame({"state": state, "x": x, "y": y}).sample(frac=1, random_state=0)
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    assert main(["fit", str(path), "y ~ x", "--seed", "1"]) == 0
    printed = " ".join(" ".join(capsys.readouterr()).split())
    assert "--cluster state" in printed
    assert "cluster=" not in printed
    assert 'cluster="state"' in str(pw.fit("y ~ x", data, seed=1))
