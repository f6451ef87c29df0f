import weakref

import numpy as np
import pytest

from minigluon.base import DTYPES, MXNetError
from minigluon.compiler.backend import dlpack

VERSIONS = [None, (1, 0)]


class Producer:
    def __init__(self, array, device=dlpack.CPU):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return dlpack.export(self.array, **options)

    def __dlpack_device__(self):
        return self.device


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_every_dtype_is_shared_with_its_strides(dtype, version):
    source = np.zeros((4, 6), dtype)[1:, ::2].T
    shared = dlpack.adopt(dlpack.export(source, max_version=version))
    assert (shared.dtype, shared.shape, shared.strides) == (dtype, source.shape, source.strides)
    shared[2, 1] = 1
    assert source[2, 1] == 1


@pytest.mark.parametrize("source", [np.array(2.0), np.zeros((0, 3)), np.arange(4.0)[::-1]])
def test_odd_shapes_pass(source):
    shared = dlpack.adopt(Producer(source))
    assert shared.shape == source.shape and shared.tolist() == source.tolist()


def test_numpy_reads_what_is_exported_and_the_reverse():
    source = np.arange(6, dtype=np.float32).reshape(2, 3).T
    for shared in (np.from_dlpack(Producer(source)), dlpack.adopt(source.__dlpack__())):
        assert shared.dtype == np.float32 and shared.tolist() == source.tolist()
        assert np.shares_memory(shared, source)


def test_a_producer_from_before_versions_is_asked_again():
    class Old:
        def __dlpack__(self, stream=None):
            return np.ones(2).__dlpack__()

    assert dlpack.adopt(Old()).tolist() == [1, 1]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("consume", [lambda capsule: capsule, lambda c: dlpack.adopt(c)[1:]])
def test_memory_lives_exactly_as_long_as_its_last_holder(consume, version):
    source = np.ones(3)
    alive = weakref.ref(source)
    holder = consume(dlpack.export(source, max_version=version))
    del source
    assert alive() is not None
    del holder
    assert alive() is None


def test_read_only_memory_never_becomes_writable():
    source = np.ones(3)
    source.flags.writeable = False
    assert not dlpack.adopt(source).flags.writeable
    with pytest.raises(BufferError):
        dlpack.export(source)
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        assert not dlpack.adopt(Producer(source)).flags.writeable


def test_a_copy_is_made_on_request():
    source = np.ones(3)
    assert not np.shares_memory(dlpack.adopt(dlpack.export(source, copy=True)), source)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_capsule_serves_once(version):
    capsule = dlpack.export(np.ones(3), max_version=version)
    dlpack.adopt(capsule)
    with pytest.raises(MXNetError, match="used already"):
        dlpack.adopt(capsule)


def test_other_devices_are_refused():
    with pytest.raises(MXNetError, match="device type 2"):
        dlpack.adopt(Producer(np.ones(3), device=(2, 0)))
    capsule = dlpack.export(np.ones(3))
    dlpack._look_inside(capsule)[0].device_type = 2
    with pytest.raises(MXNetError, match="device type 2"):
        dlpack.adopt(capsule)
    with pytest.raises(MXNetError, match="dl_device"):
        dlpack.export(np.ones(3), dl_device=(2, 0))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.ones(2, np.int16), "got int16"),
        (np.ones(2, np.complex64).__dlpack__(), "got complex64"),
        (np.zeros(9, np.uint8)[1:].view(np.float32), "aligned"),
        ([1, 2], "got list"),
    ],
)
def test_what_no_array_can_hold_is_refused(source, message):
    with pytest.raises(MXNetError, match=message):
        dlpack.adopt(source)
