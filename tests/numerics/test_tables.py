import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from priorwise.inference.target.mixtures import fit_mixture, shape_table
from priorwise.numerics.rows import Likelihood, address_of, evaluate_rows
from priorwise.numerics.tables import look_up, tabulate
from priorwise.priors.shapes import CTNShape, LaplaceShape, LPTNShape, StudentShape

SHAPES = [LPTNShape(0.95), LPTNShape(0.7), CTNShape(0.98), StudentShape(4), LaplaceShape()]


def _read(count, eta, response, size, log_scale, options, density, slope, scale_slope):
    for i in range(count):
        density[i], slope[i] = look_up(options, 0, eta[i])


def read(table, x):
    return np.vstack(
        evaluate_rows(
            Likelihood(address_of(_read), 1, 0, table, x[:, None], x, np.ones(len(x))),
            x[None],
            np.zeros(1),
        )[:2]
    )


@pytest.mark.parametrize("shape", SHAPES)
@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.floats(-1e15, 1e15) | st.floats(-5, 5), min_size=1))
def test_a_table_reproduces_its_density(shape, values):
    z = np.array(values)
    assert read(shape_table(shape), z)[0] == pytest.approx(shape.log_density(z), 1e-12, 1e-6)


def test_a_table_gives_the_slope_on_both_sides():
    x = np.linspace(-30, 30, 601)
    value, slope = read(tabulate(lambda x: -np.logaddexp(0, -x)), x)
    assert value == pytest.approx(-np.logaddexp(0, -x), abs=1e-9)
    assert slope == pytest.approx(1 / (1 + np.exp(x)), abs=1e-7)


def test_beyond_a_table_the_density_is_zero():
    values = read(shape_table(SHAPES[0]), np.array([1e30, -np.inf, np.nan]))[0]
    assert np.all(values == -np.inf)


@pytest.mark.parametrize("shape", [LPTNShape(0.95), *SHAPES[2:], StudentShape(1), StudentShape(30)])
def test_a_mixture_stays_near_its_shape(shape):
    z = np.geomspace(1e-3, 1e12, 3000)
    z = z[shape.log_density(z) > -300]
    mixture = fit_mixture(shape)
    q = np.exp(-0.5 * np.outer(z**2, mixture.precision)) @ mixture.height
    log_w = shape.log_density(z) - np.log(q)
    assert np.abs(log_w).max() < np.log(2.2)
    assert read(mixture.remainder, z)[0] == pytest.approx(log_w, abs=1e-3)
