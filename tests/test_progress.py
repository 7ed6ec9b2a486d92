"""What shows during a wait, on a pseudo-terminal and elsewhere."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import pytest

import priorwise as pw
from priorwise import progress
from priorwise.cli import main
from priorwise.inference.mcmc.dense.unimodal_chains import UnimodalChains
from priorwise.numerics.compiler import kernel
from priorwise.studies.parallel import spread

pty = pytest.importorskip("pty")
ERASE, HIDE, SHOW = "\x1b[2K", "\x1b[?25l", "\x1b[?25h"
X = np.random.default_rng(1).normal(size=(60, 1))
Y = np.arange(60) % 2


class Terminal:
    def __init__(self):
        self.near, far = pty.openpty()
        self.stream, self.received = os.fdopen(far, "w", buffering=1, encoding="utf-8"), b""
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        with suppress(OSError):
            while part := os.read(self.near, 4096):
                self.received += part
        os.close(self.near)

    def wait_for(self, text):
        end = time.monotonic() + 30
        while text.encode() not in self.received:
            assert time.monotonic() < end, self.received
            time.sleep(0.01)

    def text(self):
        self.stream.close()
        self.reader.join()
        return self.received.decode()


def is_clean(text):
    """Whether the last thing written erases the line, and the cursor shows."""
    return text.endswith(ERASE) and text.rfind(SHOW) > text.rfind(HIDE)


@pytest.fixture
def attach(monkeypatch):
    """Puts stderr on a terminal. pytest would undo that between a fixture and its test."""

    def attach(patience=0.01):
        progress.announce_compiling()  # so that a cold cache says nothing later
        monkeypatch.setattr(progress, "PATIENCE", patience)
        monkeypatch.setattr(sys, "stderr", (terminal := Terminal()).stream)
        return terminal

    monkeypatch.setenv("TERM", "xterm")
    return attach


def before_each_block(monkeypatch, action):
    advance = UnimodalChains.advance
    monkeypatch.setattr(UnimodalChains, "advance", lambda *given: (action(), advance(*given)))


def small_fit():
    return pw.fit("y ~ x", {"x": X[:, 0], "y": Y}, family="binomial", draws=200, seed=1)


def test_a_quick_fit_shows_nothing_and_leaves_no_thread(attach):
    small_fit()
    terminal = attach(progress.PATIENCE)
    threads = threading.active_count()
    small_fit()
    assert threading.active_count() == threads
    assert terminal.text() == ""


def test_a_long_fit_shows_its_stages_and_erases_them(attach, monkeypatch):
    expected, terminal = small_fit().draws["x"], attach()
    before_each_block(monkeypatch, lambda: terminal.wait_for(progress._shown().label))
    np.testing.assert_array_equal(small_fit().draws["x"], expected)
    text = terminal.text()
    assert text.index("Warming up") < text.index("Sampling")
    assert is_clean(text)
    assert text.count("\n") == 1


def test_the_command_line_shows_it_on_stderr_alone(attach, monkeypatch, tmp_path, capsys):
    path = tmp_path / "rows.csv"
    np.savetxt(path, np.c_[X, Y], delimiter=",", header="x,y", comments="")
    terminal = attach()
    before_each_block(monkeypatch, lambda: terminal.wait_for("Warming up"))
    assert main(["fit", str(path), "y ~ x", "--family", "binomial", "--seed", "1"]) == 0
    out = capsys.readouterr().out
    assert "Intercept" in out
    assert "\x1b" not in out


def test_nothing_shows_when_redirected(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    before_each_block(monkeypatch, lambda: time.sleep(0.03))
    progress.announce_compiling.cache_clear()
    progress.announce_compiling()
    small_fit()
    assert capsys.readouterr() == ("", "")


def test_an_estimator_shows_nothing(attach, monkeypatch):
    estimator = pytest.importorskip("priorwise.sklearn").BayesianClassifier(draws=200)
    terminal = attach(0.3)
    before_each_block(monkeypatch, lambda: time.sleep(0.15))
    estimator.fit(X, Y)
    assert terminal.text() == ""


def test_tasks_share_one_line_that_their_fits_leave_alone(attach, monkeypatch):
    terminal = attach()

    def task(number):
        before_each_block(monkeypatch, lambda: terminal.wait_for("50%" if number else "Fits [b]"))
        small_fit()
        return number

    assert spread(task, [(0,), (1,)], 1, "Fits [b]\x1b[5m") == [0, 1]
    text = terminal.text()
    assert not re.search(r"Warming|Sampling|\x1b\[5m", text)
    assert is_clean(text)


def test_compiling_is_announced_once(attach, monkeypatch, tmp_path):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def double(x):
        return 2 * x

    terminal = attach()
    progress.announce_compiling.cache_clear()
    assert [kernel(double)(1), kernel(double)(1.5)] == [2, 3]
    progress.announce_compiling.cache_clear()
    assert kernel(double)(1) == 2  # from the cache
    assert terminal.text() == progress.COMPILING + "\r\n"


def test_an_interrupt_leaves_the_terminal_clean():
    program = """
import contextlib, signal, time
from priorwise import progress
signal.signal(signal.SIGINT, signal.default_int_handler)
progress.PATIENCE = 0.01
with contextlib.suppress(KeyboardInterrupt), progress.stage("Waiting"):
    time.sleep(60)
"""
    terminal, environment = Terminal(), os.environ | {"TERM": "xterm"}
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, stderr=terminal.stream, env=environment) as child:
        terminal.wait_for("Waiting")
        child.send_signal(signal.SIGINT)
    assert child.returncode == 0
    assert is_clean(terminal.text())
