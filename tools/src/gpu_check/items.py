"""The items, one function each. `python -m gpu_check.items NAME` runs one."""

from __future__ import annotations

import copy
import importlib.util
import itertools
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import minigluon as mx
from gpu_check import BENCHMARK_SECONDS, SIMULATED, SKIPPED, Skip, need, need_hardware
from gpu_check.models import network, training_step
from gpu_check.ranks import collectives
from minigluon.base import DTYPES
from minigluon.compiler.backend.cuda import driver

__all__ = ["collectives"]

nd: Any = mx.nd
GPU = mx.gpu(0)
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
_ECHO = """
struct Pair { signed char small; double large; };
extern "C" __global__ void echo(double *out, signed char a, short b, int c, long long d, float e,
                                double f, Pair pair, float *nothing) {
    double all[] = {1. * a, 1. * b, 1. * c, 1. * d, e, f,
                    1. * pair.small, pair.large, 1. * !nothing};
    out[threadIdx.x] = all[threadIdx.x];
}"""


def _compare(what: str, function: Callable[..., Any], *inputs: np.ndarray, dtype: str) -> None:
    """Compare a function on the GPU with the same on NumPy's back end."""
    with mx.config.override(backend="reference"), np.errstate(all="ignore"):
        due = function(*(nd.array(x, dtype=dtype) for x in inputs)).asnumpy().astype(float)
    got = function(*(nd.array(x, GPU, dtype) for x in inputs)).asnumpy().astype(float)
    tolerance = TOLERANCES[dtype]
    # Special values are judged one by one; a sum's error goes with the largest.
    scale = np.abs(due).max(initial=0) if all(np.isfinite(x).all() for x in inputs) else 0
    np.testing.assert_allclose(got, due, tolerance, tolerance * scale, err_msg=f"{what} {dtype}")


def versions() -> None:
    driver.check(0)
    cupy = need("cupy")
    print("Python", sys.version.split()[0], "NumPy", np.__version__, *driver.compiler_version())
    print("sm", driver.architecture(0), "GPUs", mx.context.num_gpus())
    print("free and total bytes", driver.memory_info(0))
    with tempfile.TemporaryDirectory() as folder:
        script = (
            "import pathlib, minigluon as mx; from minigluon.compiler.backend.cuda import driver;"
            f"mx.config.settings.cache_dir = pathlib.Path({folder!r}); %s;"
            "assert (mx.nd.ones(5, mx.gpu(0)) * 3).sum().asscalar() == 15"
        )
        for change in ("pass", "del driver.compile_source"):  # Then only the disk cache can serve.
            subprocess.run([sys.executable, "-c", script % change], check=True)
    if not SIMULATED:
        print("driver", cupy.cuda.runtime.driverGetVersion(), cupy.cuda.Device(0).attributes)
        print("cuBLAS", cupy.cuda.cublas.getVersion(cupy.cuda.device.get_cublas_handle()))
        print(cupy.cuda.runtime.getDeviceProperties(0)["name"])


def arguments() -> None:
    cubin = driver.compile_source(_ECHO, [f"-arch=sm_{driver.architecture(0)}"]).cubin
    pair = np.array([(7, 8.5)], np.dtype([("small", "i1"), ("large", "f8")], align=True))
    numbers = np.int8(-1), np.int16(-300), np.int32(2**30), np.int64(2**40)
    with driver.using(0):
        out = driver.allocate(80) + 8
        given = (out, *numbers, np.float32(0.5), np.float64(0.1), pair, None)
        driver.launch(driver.load(cubin, ["echo"])["echo"], (1,), (9,), given)
        got = driver.download(out, 72).view(np.float64)
    np.testing.assert_array_equal(got, [-1, -300, 2**30, 2**40, 0.5, 0.1, 7, 8.5, 1])
    _compare("views", lambda x: x[1:].T[::2] + 1, np.random.randn(7, 9), dtype="float32")


def special_values() -> None:
    """The tests run every operator; these are the inputs on which hardware tends to differ."""
    special = np.array([0, -0.0, 0.5, -1, 2.5, -3e9, 1e-40, 6e-8, np.inf, -np.inf, np.nan])
    names = ["abs", "sqrt", "exp", "log", "tanh", "sigmoid", "erf", "relu", "sign", "floor"]
    for dtype in ["float32", "bfloat16"] if SIMULATED else TOLERANCES:
        for name in names:
            _compare(name, getattr(nd, name), special, dtype=dtype)
        for name in ("add", "multiply", "divide", "maximum", "greater"):
            _compare(name, getattr(nd, name), special[:, None], special[None], dtype=dtype)
        for target in DTYPES:
            _compare(f"{target} of", lambda x, to=target: x.astype(to), special, dtype=dtype)
        _compare("empty", lambda x: x.exp().sum(0), np.zeros((0, 3)), dtype=dtype)


def reductions() -> None:
    for shape in [(5, 1), (5, 31), (5, 33), (5, 1025), (70_000, 3), (2, 70_000)]:
        x = np.random.rand(*shape)
        for name, axis in itertools.product(("sum", "max", "softmax"), (0, 1)):
            function = getattr(nd, name)
            _compare(
                f"{name} {shape}", lambda x, f=function, a=axis: f(x, axis=a), x, dtype="float32"
            )


def huge_array() -> None:
    need_hardware("it has too little memory")
    x = nd.ones(2**31 + 5, GPU, "int8")
    x[-1] = 7
    y = x + x
    np.testing.assert_array_equal([y.max().asscalar(), y.min().asscalar()], [14, 2])
    np.testing.assert_array_equal(y[-3:].asnumpy(), [2, 2, 14])
    del x, y
    column = nd.ones((2**15 + 1, 1), GPU, "float16")
    column[-1] = 3
    outer = nd.dot(column, nd.ones((1, 2**16), GPU, "float16"))
    np.testing.assert_array_equal(outer[-2:].asnumpy()[:, [0, -1]], [[1, 1], [3, 3]])


def products() -> None:
    sizes = [(5, 7, 9), (1, 7, 9), (5, 1, 9), (5, 7, 1), (64, 64, 64)]
    flags = False, True
    for dtype, (m, n, k), ta, tb in itertools.product(TOLERANCES, sizes, flags, flags):
        # Dropping the first of three matrices makes the offsets odd.
        a, b = (
            np.random.randn(3, *(m, k)[:: 1 - 2 * ta]),
            np.random.randn(3, *(k, n)[:: 1 - 2 * tb]),
        )
        _compare(
            f"product {m, n, k, ta, tb}",
            lambda a, b, ta=ta, tb=tb: nd.batch_dot(a[1:], b[1:], transpose_a=ta, transpose_b=tb),
            *(a, b),
            dtype=dtype,
        )
    many = np.random.randn(2, 70_000, 2, 2)  # More than a grid has along y or z.
    _compare("a long batch", nd.batch_dot, *many, dtype="float32")
    fine = nd.full((256, 256), 1 + 2**-20, GPU)
    same = nd.dot(fine, nd.array(np.eye(256), GPU))
    np.testing.assert_array_equal(same.asnumpy(), fine.asnumpy(), "TF32 must be off")

    def convolved(x: Any, w: Any) -> Any:
        x.attach_grad(), w.attach_grad()
        with mx.autograd.record():
            y = nd.Convolution(x, w, kernel=(3, 3), num_filter=4, pad=(1, 1), no_bias=True).tanh()
        y.backward()
        return nd.concat(*(z.reshape(-1) for z in (y, x.grad, w.grad)), dim=0)

    inputs = np.random.randn(2, 3, 9, 9), np.random.randn(4, 3, 3, 3)
    _compare("convolution", convolved, *inputs, dtype="float32")


def random_and_scatter() -> None:
    draws = []
    for ctx in (GPU, mx.cpu()):
        mx.random.seed(1)
        draws.append(nd.random.randint(0, 2**30, (5001,), ctx=ctx).asnumpy())
    np.testing.assert_array_equal(*draws)
    index = np.random.randint(0, 5, 600)
    for dtype in ("float32", "float16", "bfloat16"):
        table = nd.zeros((5, 3), GPU, dtype)
        table.attach_grad()
        with mx.autograd.record():
            rows = table.take(nd.array(index, GPU))
        rows.backward()
        np.testing.assert_array_equal(table.grad.asnumpy()[:, 0].astype(int), np.bincount(index))


def sanitizers() -> None:
    need_hardware("compute-sanitizer needs a driver")
    tool = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if tool is None:
        raise Skip("compute-sanitizer is not on the PATH")
    script = (
        "import cupy; cupy.cuda.set_allocator(None); from gpu_check import models;"
        "models.training_step(models.network(), 4)().asnumpy()"
    )
    # Libraries try calls that may fail, and handle that.
    options = ["--error-exitcode", "1", "--report-api-errors", "no"]
    runs = [
        subprocess.Popen([tool, "--tool", check, *options, sys.executable, "-c", script])
        for check in ("memcheck", "racecheck", "initcheck")
    ]
    statuses = [run.wait() for run in runs]
    np.testing.assert_array_equal(statuses, 0, "memcheck, racecheck, initcheck")


def recovery() -> None:
    with np.testing.assert_raises(driver.OutOfMemoryError):
        nd.ones(2**40, GPU)
    with np.testing.assert_raises(IndexError):
        nd.ones(4, GPU).take(nd.array([9], GPU), mode="raise").asnumpy()
    step, used = training_step(network(), 4), []
    for _ in range(24 if SIMULATED else 200):
        loss = step().asnumpy()
        used.append(need("cupy").get_default_memory_pool().used_bytes())
    settled = used[len(used) // 2]  # CUDA graphs take their memory in the first few steps.
    print("bytes in use halfway, and at the end:", settled, used[-1])
    np.testing.assert_equal((used[-1] <= settled, np.isfinite(loss).all()), (True, True))


def copies_and_threads() -> None:
    net, x = network(), nd.array(np.random.randn(2, 3, 16, 16), GPU)
    due = net(x).asnumpy()
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(pool.submit(net, x).result().asnumpy(), due)
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        np.testing.assert_array_equal(twin(x).asnumpy(), due)
    shared = nd.from_dlpack(x.to_dlpack_for_write())
    shared[:] = 2
    np.testing.assert_array_equal(x.asnumpy(), 2)
    loader = mx.gluon.data.DataLoader(np.arange(8, dtype="float32"), 4, num_workers=2)
    np.testing.assert_equal([y.as_in_context(GPU).sum().asscalar() for y in loader], [6, 22])


def _cuda_torch() -> Any:
    torch = need("torch")
    if not torch.cuda.is_available():
        raise Skip("this PyTorch cannot use CUDA")
    return torch


def torch_exchange() -> None:
    need_hardware("PyTorch cannot see it")
    torch = _cuda_torch()
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.ones(2**26, device="cuda").cumsum(0).clamp(max=3)
        back = torch.from_dlpack(nd.from_dlpack(theirs) * 2)
        np.testing.assert_equal([back[0].item(), back[-1].item()], [2, 6])


def tests() -> None:
    for module in ("pytest", "hypothesis", "scipy"):
        need(module)
    folder = Path(__file__).parents[3] / "tests"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    if SIMULATED:
        print("Simulated, so only the tests of users' kernels run; tools/test runs the rest.")
        sys.exit(subprocess.call([*command, str(folder / "gpu" / "test_gpu_rtc.py")]))
    if importlib.util.find_spec("xdist"):
        command += ["-n", "auto", "--maxprocesses", "12", "--dist", "worksteal", "--durations", "8"]
    # Collecting all the other files would take longer than these tests do.
    others = [x for x in sorted(folder.rglob("test_*.py")) if x.parent != folder / "gpu"]
    marked = [x for x in others if "mark.gpu" in x.read_text("utf-8")]
    command += ["-m", "gpu", "-o", "addopts=--strict-markers"]
    sys.exit(subprocess.call([*command, folder / "gpu", *marked]))


def benchmark() -> None:
    from benchmark import gpu_compare

    if SIMULATED:
        sys.exit(gpu_compare.main(["--size", "tiny", "--seconds", "0", "--peers"]))
    has_torch = importlib.util.find_spec("torch") is not None
    limit = ["--limit", str(BENCHMARK_SECONDS - 50)]  # The last wave has still to be timed.
    sys.exit(gpu_compare.main(limit if has_torch else [*limit, "--peers"]))


if __name__ == "__main__":
    np.random.seed(0)
    try:
        globals()[sys.argv[1]]()
    except Skip as reason:
        print(reason)
        sys.exit(SKIPPED)
