"""The prelude's functions and casts against NumPy, over the whole range and at the edges."""

import re
import subprocess

import numpy as np
import pytest
from native_harness import kernel, needs_compiler, run

from minigluon.base import bfloat16, float16, float32, float64, int32, int64
from minigluon.compiler.backend.cpu import compiler
from minigluon.compiler.ir import numerics, special
from minigluon.compiler.ir.pointwise import POINTWISE
from minigluon.support.config import settings

pytestmark = [needs_compiler, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

C_TYPES = {float32: "float", float64: "double", int32: "int32_t", int64: "int64_t"}
ROWS = [name for name, row in POINTWISE.items() if re.fullmatch(r"mg_\w+\([^()]*\)", row.c)]
# The most error, in units of the last place, of the functions that are written here for floats.
OUR_ULPS = {
    "exp": 1.5,
    "expm1": 2,
    "log": 1.5,
    "log1p": 2,
    "tanh": 3,
    "sigmoid": 3,
    "erf": 2,
    "sin": 2.5,
    "cos": 2.5,
    "pow": 0.6,
}
EXACT = ("abs", "floor", "ceil", "trunc")
EDGES = [0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 1e-3, 1e-20, 1e-39, 1e-45, 20, 87.5, 88.7, 88.8, 100, 103.9]
EDGES += [104.1, 1e4, 2**23 + 1, 2**24 + 2, 1e20, 3.4e38, 1 - 2**-24, 1 + 2**-23, np.inf, np.nan]
EDGES = np.array([*EDGES, *np.negative(EDGES, dtype=float)], np.float32)


def loop(expression, c_inputs, c_result):
    operands = [f"((const {c_type} *)data{i})[i]" for i, c_type in enumerate(c_inputs)]
    pointers = ", ".join(f"*data{i} = call->data[{i}]" for i in range(len(c_inputs) + 1))
    return (
        f"{{ char {pointers}; int64_t count = call->args[0];\n#pragma omp simd\n"
        f"for (int64_t i = 0; i < count; i++) "
        f"(({c_result} *)data{len(c_inputs)})[i] = {expression.format(*operands)}; }}"
    )


def apply(expression, inputs, dtype):
    result = np.empty(inputs[0].shape, dtype)
    *c_inputs, c_result = (C_TYPES.get(x.dtype, "uint16_t") for x in (*inputs, result))
    arrays = [*map(np.ascontiguousarray, inputs), result]
    run(kernel(loop(expression, c_inputs, c_result)), arrays, [result.size])
    return result


def samples(name, count):
    rng = np.random.default_rng(0)

    def draw():
        anywhere = rng.integers(0, 2**32, count, np.uint32).view(np.float32)
        near = rng.standard_normal(3 * count) * np.repeat([0.5, 3, 40], count)
        return np.concatenate([anywhere, near.astype(np.float32), np.round(near[-count:], 0)])

    if POINTWISE[name].arity == 1:
        return [np.concatenate([EDGES, draw()]).astype(np.float32)]
    grid = np.meshgrid(EDGES, EDGES)
    return [np.concatenate([g.ravel(), rng.permutation(draw())]).astype(np.float32) for g in grid]


def worst_ulps(name, inputs):
    """Require the same NaNs, infinities and signs of zero, and return the largest error."""
    row, dtype = POINTWISE[name], inputs[0].dtype
    found = apply(row.c, inputs, dtype)
    exact = row.numpy(*(x.astype(float64) for x in inputs))
    rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    zero = (rounded == 0) & (found == 0)
    np.testing.assert_array_equal(np.signbit(found[zero]), np.signbit(rounded[zero]))
    # Python's lgamma has a small absolute error, which is a large relative one near its roots.
    size = np.maximum(abs(rounded), 4) if name == "lgamma" else abs(rounded)
    spacing = np.spacing(np.minimum(size, np.finfo(dtype).max * dtype.type(0.75)))
    return np.max((abs(found - exact) / spacing)[finite], initial=0)


@pytest.mark.parametrize("name", ROWS)
def test_float_functions_are_right_to_a_few_last_places(name):
    limit = 0 if name in EXACT else OUR_ULPS.get(name, 8)
    assert worst_ulps(name, samples(name, 10_000)) <= limit


@pytest.mark.parametrize("name", ROWS)
def test_double_functions_are_right(name):
    inputs = [x.astype(float64) for x in samples(name, 2000)]
    assert worst_ulps(name, inputs) <= {"erfinv": 2000, "gamma": 30, "lgamma": 30}.get(name, 4)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in OUR_ULPS if POINTWISE[name].arity == 1])
def test_one_float_in_every_few_hundred(name):
    for start in range(0, 2**32, 2**29):
        x = np.arange(start, start + 2**29, 331).astype(np.uint32).view(np.float32)
        assert worst_ulps(name, [x]) <= OUR_ULPS[name]


def test_erfinv_undoes_erf_to_the_last_places_of_a_double():
    y = np.concatenate([np.geomspace(1e-300, 1, 2000), np.linspace(0, 1, 2000)])
    np.testing.assert_allclose(apply("mg_erfinv({0})", [special.erf(y)], float64), y, rtol=2e-15)


def test_powers_that_a_float_can_hold_are_exact():
    base, exponent = (g.ravel() for g in np.meshgrid(np.arange(-12.0, 13), np.arange(7.0)))
    found = apply("mg_pow({0}, {1})", [base.astype(float32), exponent.astype(float32)], float32)
    np.testing.assert_array_equal(found, base**exponent)


@pytest.mark.parametrize("name", ["mod", "pow"])
def test_integer_functions_never_trap(name):
    values = np.array([-(2**63), -(2**31), -7, -2, -1, 0, 1, 2, 3, 41, 2**31, 2**63 - 1])
    inputs = [grid.ravel() for grid in np.meshgrid(values, values)]
    row = POINTWISE[name]
    np.testing.assert_array_equal(apply(row.c_integer, inputs, int64), row.numpy(*inputs))


@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
def test_every_short_float_widens_and_every_tie_rounds_to_even(dtype):
    def assert_same(found, expected):
        np.testing.assert_array_equal(found.astype(float32), expected.astype(float32))
        assert (np.signbit(found) == np.signbit(expected)).all()

    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = every.astype(float32)
    assert_same(apply(f"mg_from_{dtype.name}({{0}})", [every], float32), wide)
    ties = (wide[:-1].astype(float64) / 2 + wide[1:].astype(float64) / 2).astype(float32)
    past = np.array([65519.996, 65520, 65536, 3.4028235e38], float32)
    x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), past])
    x = np.concatenate([x, *samples("exp", 10_000)])
    assert_same(apply(f"mg_to_{dtype.name}({{0}})", [x], dtype), x.astype(dtype))
    assert_same(apply(f"mg_round_{dtype.name}({{0}})", [x], float32), x.astype(dtype))


@pytest.mark.parametrize("source", [float32, float64], ids=str)
@pytest.mark.parametrize("target", [int32, int64], ids=str)
def test_casts_to_integers_saturate(source, target):
    limits = np.array([2**31, -(2**31), 2**63, -(2**63), 2**31 - 0.5, -(2**31) - 0.5], source)
    x = np.concatenate([*samples("exp", 1000), limits, np.nextafter(limits, 0)]).astype(source)
    found = apply(f"mg_to_{target.name}({{0}})", [x], target)
    np.testing.assert_array_equal(found, numerics.convert(x, target))


def test_scalars_arrive_as_bits():
    narrow, wide = np.zeros(1, float32), np.zeros(1, float64)
    source = kernel(
        "*(float *)call->data[0] = mg_float_of_bits(call->args[0]);"
        "*(double *)call->data[1] = mg_double_of_bits(call->args[1]);"
    )
    run(source, [narrow, wide], [np.float32(-1.5).view(int32), np.float64(-0.1).view(np.uint64)])
    assert (narrow[0], wide[0]) == (-1.5, -0.1)


def test_loops_over_the_float_functions_vectorise(tmp_path):
    command = compiler._toolchain(settings.compiler, settings.cache_dir).command
    macros = subprocess.check_output([*command, "-dM", "-E", "-xc", "/dev/null"], text=True)
    if "__clang__" in macros or not ("__AVX2__" in macros or "__aarch64__" in macros):
        pytest.skip("reads GCC's report, on a processor with full vector instructions")
    names = [*OUR_ULPS, *EXACT, "sqrt"]
    loops = {
        name: loop(POINTWISE[name].c, ["float"] * POINTWISE[name].arity, "float") for name in names
    }
    loops["to_int32"] = loop("mg_to_int32({0})", ["float"], "int32_t")
    for half in ("float16", "bfloat16"):
        loops[f"from_{half}"] = loop(f"mg_from_{half}({{0}})", ["uint16_t"], "float")
        loops[f"to_{half}"] = loop(f"mg_to_{half}({{0}})", ["float"], "uint16_t")
    functions = [
        f'#line 1 "{name}.c"\nvoid run_{name}(const mg_call *call) {body}\n'
        for name, body in loops.items()
    ]
    (tmp_path / "all.c").write_text(kernel("", "".join(functions)))
    report = subprocess.check_output(
        [*command, f"-I{compiler._HEADERS}", "-fopt-info-vec-optimized", "-S", "all.c"],
        cwd=tmp_path,
        stderr=subprocess.STDOUT,
        text=True,
    )
    vectorised = {line.split(".")[0] for line in report.splitlines() if "loop vectorized" in line}
    assert vectorised == set(loops)
