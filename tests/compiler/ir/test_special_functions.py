"""NumPy's forms of erf, erfinv, gamma and lgamma, beside SciPy's."""

import sys

import numpy as np
import pytest

from minigluon.compiler.ir import special

scipy = pytest.importorskip("scipy.special")
NAMES = ["erf", "erfinv", "gamma", "lgamma"]


@pytest.mark.parametrize(
    "name, reach, tolerance",
    [("erf", 8, 1e-15), ("erfinv", 1, 2e-15), ("gamma", 170, 2e-14), ("lgamma", 1e6, 2e-14)],
)
def test_values_are_right_in_float64(name, reach, tolerance):
    sizes = np.r_[np.random.default_rng(0).random(20000), np.geomspace(1e-300, 0.99, 3000)] * reach
    x = np.r_[sizes, -sizes, np.linspace(-1, 1, 1000) * min(reach, 12), 1 - 0.5 ** np.arange(54)]
    x = x[(x > 0) | (x != np.rint(x))]
    wanted = getattr(scipy, name.replace("lgamma", "gammaln"))(x)
    near_roots = 2e-14 if name == "lgamma" else 0
    np.testing.assert_allclose(getattr(special, name)(x), wanted, tolerance, near_roots)


def test_edges_are_as_in_c():
    inf, nan = np.inf, np.nan
    x = np.array([0, -0.0, 1, -1, 2, inf, -inf, nan, 1e300])
    np.testing.assert_equal(special.erf(x)[[0, 1, 5, 6, 7, 8]], [0, -0.0, 1, -1, nan, 1])
    np.testing.assert_equal(special.erfinv(x), [0, -0.0, inf, -inf, nan, nan, nan, nan, nan])
    np.testing.assert_equal(special.gamma(x), [inf, -inf, 1, nan, 1, inf, nan, nan, inf])
    np.testing.assert_equal(special.lgamma(x)[:-1], [inf, inf, 0, inf, 0, inf, inf, nan])
    np.testing.assert_equal(special.gamma(np.arange(1.0, 16)), np.cumprod([1, *range(1, 15)]))


@pytest.mark.parametrize("name", NAMES)
def test_no_call_is_made_for_each_element(name):
    function, x, calls = getattr(special, name), np.full((100, 200), 0.3, np.float32).T, []
    function(x)
    sys.setprofile(lambda *event: calls.append(event))
    try:
        result = function(x)
    finally:
        sys.setprofile(None)
    assert len(calls) < x.size / 10
    assert (result.shape, result.dtype) == (x.shape, x.dtype)
