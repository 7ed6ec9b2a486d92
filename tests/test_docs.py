"""The examples in the README and the manual run, a page at a time, in an empty folder."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import priorwise as pw
import priorwise.priors

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(python|console)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)


def commands(block):
    """The prompts that call priorwise. Other commands, and any output shown, are left out."""
    return re.findall(r"^ *\$ (priorwise\b.*)", block.replace("\\\n", " "), re.MULTILINE)


def script(page):
    """The page as one program, in which every example keeps its line number."""
    text, lines = page.read_text(encoding="utf-8"), []
    for block in BLOCK.finditer(text):
        indent, language, body = block.groups()
        lines += [""] * (text.count("\n", 0, block.start(3)) - len(lines))
        if language == "python":
            lines += [line.removeprefix(indent) for line in body.splitlines()]
        else:
            run = "assert __import__('priorwise.cli').cli.main({!r}) == 0"  # a process is slower
            lines += [run.format(shlex.split(line, comments=True)[1:]) for line in commands(body)]
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script(page).strip()], ids=lambda p: p.name
)
def test_the_pages_examples_run(page, tmp_path):
    (tmp_path / f"page {page.stem}.py").write_text(script(page), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, f"page {page.stem}.py"],
        cwd=tmp_path,
        env={**os.environ, "MPLBACKEND": "Agg"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]


def test_commands_are_told_from_their_output():
    block = "$ pip install .\n$ priorwise fit a.csv \\\n  'y ~ x'\npriorwise 0.1.0\n"
    assert [shlex.split(line) for line in commands(block)] == [
        ["priorwise", "fit", "a.csv", "y ~ x"]
    ]


def test_every_page_is_in_the_navigation():
    listed = re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(page.name for page in PAGES[1:])
    assert len(listed) <= 30  # the manual stays short


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: priorwise\.(\w+)", (ROOT / "docs/reference.md").read_text(), re.M)
    assert {*listed, *priorwise.priors.__all__} - {"priors", "sklearn"} == set(pw.__all__)
