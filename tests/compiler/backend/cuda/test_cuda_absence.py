"""What a user is told when a GPU cannot be had. Each case has just enough of a CuPy."""

import contextlib
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import minigluon as mx
from minigluon import nd
from minigluon.compiler.backend.cuda import driver


class Status(RuntimeError):
    def __init__(self, status, name=None):
        super().__init__(name or f"status {status}")
        self.status = status


class Exhausted(MemoryError):
    pass


class Device(contextlib.nullcontext):
    id = 0


def raising(error):
    def call(*_):
        raise error

    return call


@pytest.fixture
def install(monkeypatch):
    def install(count=None, alloc=None, device=Device, attribute=None):
        cuda = SimpleNamespace(
            runtime=SimpleNamespace(getDeviceCount=count, deviceGetAttribute=attribute),
            driver=SimpleNamespace(ctxGetCurrent=lambda: 1),
            memory=SimpleNamespace(OutOfMemoryError=Exhausted),
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0), getSupportedArchs=lambda: (75, 90)),
            Device=device,
            alloc=alloc,
        )
        monkeypatch.setitem(
            sys.modules, "cupy", count and SimpleNamespace(cuda=cuda, __version__="14")
        )

    monkeypatch.setattr(driver, "_cupy", driver._cupy.__wrapped__)
    monkeypatch.setattr(driver, "_census", None)
    monkeypatch.setattr(driver, "_used", set())
    return install


USES = [
    lambda ctx: nd.ones(2, ctx=ctx),
    lambda ctx: nd.array([1], ctx),
    lambda ctx: nd.ones(2).as_in_context(ctx),
    lambda ctx: mx.gluon.nn.Dense(2, in_units=2).initialize(ctx=ctx),
    lambda ctx: mx.context.gpu_memory_info(ctx.device_id),
    lambda ctx: ctx.empty_cache(),
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("count", "found", "message"),
    [
        (None, 0, r"(?s)needs CuPy.*pip install.*\[gpu\]"),
        (raising(Status(35)), 0, "no working CUDA driver.*Install an NVIDIA driver"),
        (raising(Status(3)), 0, "CUDA cannot start.*forked.*spawn"),
        (raising(Status(100)), 0, "sees no GPU.*CUDA_VISIBLE_DEVICES"),
        (lambda: 2, 2, r"gpu\(2\) is not available: the last GPU is gpu\(1\)"),
    ],
)
def test_a_missing_gpu_names_its_cause_and_remedy(install, use, count, found, message):
    install(count)
    assert mx.context.num_gpus() == found
    with pytest.raises(mx.MXNetError, match=message):
        use(mx.gpu(2))
    nd.waitall()


def test_running_out_of_memory_is_a_memory_error_with_a_remedy(install):
    install(lambda: 1, raising(Exhausted("Out of memory allocating 8 bytes.")))
    with pytest.raises(MemoryError, match=r"gpu\(0\) is out of memory.*smaller batch") as caught:
        nd.array([], mx.gpu(0))
    assert isinstance(caught.value, mx.MXNetError)


NO_ROOM = [
    Status(2, "cudaErrorMemoryAllocation: out of memory"),
    Status(2, "CUDA_ERROR_OUT_OF_MEMORY: out of memory"),
    Status(3, "CUBLAS_STATUS_ALLOC_FAILED"),
]


@pytest.mark.parametrize("error", NO_ROOM)
def test_no_room_for_cuda_itself_is_a_memory_error_too(install, error):
    install(lambda: 1)
    with pytest.raises(MemoryError, match="empty_cache"), driver.using(0):
        raise error


def test_a_failure_of_nccl_is_not_taken_for_a_lack_of_memory(install):
    install(lambda: 1)
    with pytest.raises(mx.MXNetError, match="NCCL_ERROR_SYSTEM_ERROR") as caught, driver.using(0):
        raise Status(2, "NCCL_ERROR_SYSTEM_ERROR: unhandled system error")
    assert not isinstance(caught.value, MemoryError)


def test_a_card_that_others_have_filled_says_so(install):
    class Full(contextlib.nullcontext):
        __enter__ = raising(NO_ROOM[0])

    install(lambda: 1, device=Full)
    with pytest.raises(mx.MXNetError, match=r"out of memory.*nvidia-smi"):
        nd.array([], mx.gpu(0))


def test_a_card_that_is_too_old_says_so(install):
    install(lambda: 1, attribute=lambda number, device: {75: 7, 76: 0}[number])
    with pytest.raises(mx.MXNetError, match=r"capability 7\.0.*7\.5 or later"):
        driver.architecture.__wrapped__(0)


def test_a_sticky_error_asks_for_a_new_process(install):
    install(lambda: 1, raising(Status(700)))
    with pytest.raises(mx.MXNetError, match=r"status 700.*new process"):
        nd.array([], mx.gpu(0))


def test_so_does_one_that_shows_when_the_device_is_left(install):
    class Faulted(contextlib.nullcontext):
        __exit__ = raising(Status(702))

    install(lambda: 1, device=Faulted)
    with pytest.raises(mx.MXNetError, match=r"status 702.*new process"), driver.using(0):
        pass


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_the_gpu_but_keeps_the_cpu(install):
    install(lambda: 1)
    assert mx.context.num_gpus() == 1
    if (child := os.fork()) == 0:
        try:
            nd.ones(2, ctx=mx.gpu(0))
        except mx.MXNetError as error:
            nd.waitall()
            os._exit(0 if "forked" in str(error) and nd.ones(2).sum().asscalar() == 2 else 1)
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def test_work_on_the_cpu_never_looks_for_cupy():
    script = """
import sys
class Watch:
    def find_spec(self, name, *_):
        assert name != "cupy"
sys.meta_path.insert(0, Watch())
import minigluon as mx
x = mx.nd.ones(3)
x.wait_to_read(), mx.nd.waitall(), mx.cpu().empty_cache()
assert not hasattr(x, "__cuda_array_interface__")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
