"""The command line, as a user runs it."""

import json
import shlex
import subprocess
import sys

import pytest

import priorwise as pw
from priorwise.cli import main, parsing
from priorwise.examples import EXAMPLES

FORMULA = "poverty ~ graduates + urban"
FIT = ["fit", "example:poverty", FORMULA, "--seed", "1"]


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


def test_the_main_example_keeps_one_belief_and_sets_one_aside(run):
    text = run("fit", "example:poverty", *shlex.split(EXAMPLES["poverty"].command))
    assert "Beliefs: 1 agrees, 1 set aside" in text


@pytest.mark.parametrize("name", ["election", "stackloss"])
def test_the_listed_commands_run(run, name):
    assert f"example:{name}" in run("example")
    assert "Estimates" in run("fit", f"example:{name}", *shlex.split(EXAMPLES[name].command))


def test_json_has_the_librarys_numbers_at_full_precision(run):
    options = ["--prior", "urban=LPTN(0.1, scale=0.02)", "--prior", "urban = Normal(0, 1)"]
    printed = json.loads(run(*FIT, *options, "--sigma", "2", "--json"), parse_constant=pytest.fail)
    priors = {"urban": [pw.LPTN(0.1, 0.02), pw.Normal(0, 1)]}
    fit = pw.fit(FORMULA, pw.example(), priors=priors, sigma=2, seed=1)
    assert printed == fit.to_dict()
    assert printed["summary"]["urban"]["mean"] == fit.summary().loc["urban", "mean"]
    assert len(printed["conflicts"]) == 2


def test_a_table_of_beliefs_names_its_sources(run, tmp_path):
    path = tmp_path / "beliefs.csv"
    path.write_text('key,prior,source\nurban,"LPTN(0.1, 0.02)",A survey\ngraduates,Flat(),\n')
    assert "urban (A survey): set aside" in run(*FIT, "--priors", path)
    path.write_text('key,prior\nurban,"LPTN(0.1, 0.02)"\ngraduates,"LPTN(0, 0)"\n')
    assert "Row 2" in " ".join(run(*FIT, "--priors", path, status=2).split())
    path.write_text("Term;Estimate;SE;Source\nurban;0,1;0,02;2019\nurban;0,2;0,5;\n")
    assert repr(parsing.priors([], path)["urban"]) == (
        "[LPTN(0.1, 0.02, label='2019'), LPTN(0.2, 0.5)]"
    )


def test_keys_bounds_and_links_are_read():
    options = ["bs(x, df=4)=Ridge()", "(a, b)=Lasso()", "-a + b=Normal(0, 1)", "Horseshoe()"]
    assert list(parsing.priors(options, None)) == ["bs(x, df=4)", ("a", "b"), "-a + b", "*"]
    assert parsing.bounds(["a:b=:0", "c=-1:2"]) == {"a:b": (None, 0), "c": (-1, 2)}
    assert "probit" in parsing.family("binomial", "probit").describe()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*FIT, "--prior", "ubran=LPTN(0, 1)"], "urban"),
        ([*FIT, "--prior", "urban="], "KEY=PRIOR"),
        ([*FIT, "--bound", "urban<0"], "NAME=LOW:HIGH"),
        ([*FIT, "--link", "probit"], "link"),
        ([*FIT, "--draws", "many"], "--draws"),
        ([*FIT, "--sede", "1"], "--seed"),
        (["fit", "absent.csv", "y ~ x"], "absent.csv"),
        (["fit", "example:wealth", "y ~ x"], "poverty"),
        (["fti"], "fit"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(run, arguments, message):
    text = run(*arguments, status=2)
    assert text.startswith("error: ")
    assert message in text


def test_an_example_is_written_but_never_over_a_file_unasked(run, tmp_path):
    path = tmp_path / "poverty.csv"
    path.write_text("mine")
    assert "--force" in run("example", "poverty", "-o", path, status=2)
    assert path.read_text() == "mine"
    run("example", "poverty", "-o", path, "--force")
    assert path.read_text() == run("example", "poverty")


def test_the_module_runs_as_a_program():
    command = [sys.executable, "-m", "priorwise", "example", "wealth"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
