"""What is loaded, and when."""

import subprocess
import sys

import pytest

import priorwise as pw

NUMERICS = {"numpy", "pandas", "scipy", "numba", "rich"}
SLOW_SCIPY = {"scipy.integrate", "scipy.optimize", "scipy.stats"}
PRINT = "import priorwise as pw; print(pw.fit('poverty~urban', pw.example(), priors=pw.LPTN(0,1)))"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import priorwise", NUMERICS),
        ("from priorwise.cli import main; main(['--help'])", NUMERICS),
        ("from priorwise.cli import main; main(['fit', '--help'])", NUMERICS - {"rich"}),
        (PRINT, {"rich", "arviz_stats", "xarray", "matplotlib", "joblib", *SLOW_SCIPY}),
    ],
)
def test_slow_modules_are_not_loaded_before_they_are_needed(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules, file=sys.stderr)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not unwanted & set(run.stderr.split())


def test_every_public_name_exists():
    assert {"fit", "LPTN", "families", "PriorwiseError"} <= set(pw.__all__)
    assert all(hasattr(pw, name) for name in dir(pw))
    assert not hasattr(pw, "Nothing")
