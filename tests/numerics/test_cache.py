"""A cached kernel is reused only while all that it was compiled from stays the same."""

import importlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
from scipy.linalg import cython_blas

from priorwise import PriorwiseError
from priorwise.numerics import assistant
from priorwise.numerics.compiler import callback, kernel, shared
from priorwise.numerics.foreign import blas_address
from priorwise.numerics.threads import limited

SOURCES = {
    "own_constants": "WIDTH = 1\nDEPTH = 10\nUNUSED = 0\n",
    "own_state": "from typing import NamedTuple\nclass Pair(NamedTuple):\n a: int\n b: int\n",
    "own_routines": """
import numba.extending
import own_constants
from priorwise.numerics.compiler import routine, shared
def stub(): ...
@numba.extending.overload(stub)
def _stub():
    return lambda: 100
@shared
def deepest():
    return own_constants.DEPTH
@shared
def deep():
    return deepest()
@routine
def inner(extra=1000):
    return deep() + stub() + extra
""",
    "own_kernel": """
from own_constants import WIDTH
from own_routines import inner
from priorwise.numerics.compiler import kernel
@kernel
def total(pair):
    return WIDTH + inner() + pair.a
""",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Imports the modules afresh, and gives the kernel's answer and whether it was cached."""
    for name, text in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def run():
        total = importlib.import_module("own_kernel").total
        answer = total(importlib.import_module("own_state").Pair(0, 5))
        for name in SOURCES:
            del sys.modules[name]
        return answer, bool(total.stats.cache_hits)

    assert run() == (1111, False)
    return run


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("own_constants", "WIDTH = 1", "WIDTH = 2", (1112, False)),
        ("own_constants", "DEPTH = 10", "DEPTH = 20", (1121, False)),
        ("own_routines", "lambda: 100", "lambda: 200", (1211, False)),
        ("own_routines", "extra=1000", "extra=2000", (2111, False)),
        ("own_state", "a: int\n b", "b: int\n a", (1116, False)),
        ("own_constants", "UNUSED = 0", "UNUSED = 1", (1111, True)),
    ],
)
def test_an_edit_recompiles_the_kernels_that_it_reaches(run, tmp_path, module, old, new, expected):
    (tmp_path / f"{module}.py").write_text(SOURCES[module].replace(old, new))
    assert run() == expected


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:900] + b"?" * 9 + b[909:]]
)
def test_a_damaged_file_is_replaced(run, tmp_path, damage):
    (path,) = tmp_path.rglob("*total*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [(1111, False), (1111, True)]


def test_a_file_that_cannot_be_read_or_written_costs_only_a_compilation(run, tmp_path):
    (path,) = tmp_path.rglob("*total*.nbc")
    path.unlink()
    path.mkdir()
    assert run() == (1111, False)


def test_another_process_compiles_again_a_shared_routine_that_is_lost(run, tmp_path):
    (path,) = tmp_path.rglob("*deepest*.nbc")
    path.unlink()
    program = "from own_kernel import *; from own_state import *; print(total(Pair(0, 5)))"
    program += "; print(len(total.stats.cache_hits))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    found = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment)
    assert found.split() == [b"1111", b"1"]


def test_another_process_loads_a_kernel_whose_helper_allocates(tmp_path):
    (tmp_path / "own.py").write_text("""
import numba, numpy
from priorwise.numerics.compiler import kernel
helper = numba.njit(lambda: len(numpy.empty(3)))
def first():
    helper()
    return total()
total = kernel(lambda: helper())
""")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for call in ("first", "total"):
        command = [sys.executable, "-c", f"import own; assert own.{call}() == 3"]
        subprocess.check_call(command, cwd=tmp_path, env=environment)


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """A kernel of 2 x + 1 that calls a shared routine, and the processes that it starts."""
    started, start = [], subprocess.Popen

    def watched(*command, **options):
        started.append(start(*command, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", watched)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    double = shared(lambda x: 2 * x)
    yield kernel(lambda x: double(x) + 1), started
    assert all(process.returncode is not None for process in started)
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_a_second_process_makes_the_same_machine_code(fresh_kernel, monkeypatch):
    (compiled, started), answer, same = fresh_kernel, assistant._Assistant.answer, []

    def patiently(own, bitcode):
        while not list(own.folder.glob("*.done")) and started[0].poll() is None:
            time.sleep(0.02)
        expected = assistant._compile(bitcode)
        monkeypatch.delattr(assistant, "_compile")
        same.append((found := answer(own, bitcode))[1] == expected[1])
        return found

    monkeypatch.setattr(assistant._Assistant, "answer", patiently)
    with limited(2):
        assert (compiled(3), same) == (7, [True])


@pytest.mark.parametrize(
    ("cores", "program", "count"),
    [(2, sys.executable, 1), (1, sys.executable, 0), (2, "python-lost", 0), (2, "true", 0)],
    ids=["late", "one core", "cannot start", "not Python"],
)
def test_nothing_depends_on_that_process(fresh_kernel, monkeypatch, capfd, cores, program, count):
    compiled, started = fresh_kernel
    monkeypatch.setattr(sys, "executable", program)
    with limited(cores):
        assert (compiled(3), len(started)) == (7, count)
    assert capfd.readouterr() == ("", "")


def test_threads_may_all_make_the_first_call(fresh_kernel):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fresh_kernel[0], [1, 2.5, 3, 4.5])) == [3, 6, 7, 10]


def test_a_blas_with_wide_integers_is_refused(monkeypatch):
    monkeypatch.setitem(cython_blas.__pyx_capi__, "dgemv", "void (char *, int64_t *, double *)")
    with pytest.raises(PriorwiseError, match="64-bit integers"):
        blas_address("dgemv")


def test_a_callback_may_be_the_first_to_need_a_shared_routine(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    @shared
    def twice(x):
        return 2 * x

    def function(x):
        return twice(x) + 1

    assert callback(function, numba.float64(numba.float64)).ctypes(3.0) == 7
    assert not assistant._postponed
