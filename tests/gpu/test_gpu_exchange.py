"""What DLPack's options and flags mean for an array on a GPU."""

import numpy as np
import pytest
from gpu_harness import GPU, needs_simulator

import minigluon as mx
from minigluon.compiler.backend import dlpack


class Offer:
    """Exports an array as another library might: read-only, or as managed memory."""

    def __init__(self, array, flags=0, device_type=dlpack.CUDA):
        self.array, self.flags, self.device_type = array, flags, device_type

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, stream=None, **options):
        capsule = self.array.__dlpack__(stream=stream, max_version=(1, 0))
        address = dlpack._address(capsule, b"dltensor_versioned")
        managed = dlpack._VersionedTensor.from_address(address)
        managed.flags, managed.tensor.device_type = self.flags, self.device_type
        return capsule


def test_read_only_memory_is_read_and_never_written():
    x = mx.nd.arange(4, ctx=GPU)
    shared = mx.nd.from_dlpack(Offer(x, flags=1))
    for target in (shared, shared[1:]):
        with pytest.raises(mx.MXNetError, match="read-only"):
            target[:] = 9
    with pytest.raises(BufferError, match="read-only"):
        shared.__dlpack__()
    assert shared.__cuda_array_interface__["data"][1]
    np.testing.assert_array_equal((shared + x).asnumpy(), [0, 2, 4, 6])


def test_a_consumer_may_ask_for_a_copy():
    x = mx.nd.ones(3, GPU)
    copy = mx.nd.from_dlpack(x.__dlpack__(copy=True))
    copy[:] = 5
    assert x.sum().asscalar() == 3 and copy.sum().asscalar() == 15


@needs_simulator
def test_managed_memory_counts_as_the_gpus():
    shared = mx.nd.from_dlpack(Offer(mx.nd.ones(3, GPU), device_type=dlpack.CUDA_MANAGED))
    assert shared.context == GPU and shared.sum().asscalar() == 3


def test_bfloat16_is_shared_by_dlpack_only():
    x = mx.nd.ones(3, GPU, "bfloat16")
    with pytest.raises(mx.MXNetError, match="DLPack"):
        _ = x.__cuda_array_interface__
    assert mx.nd.from_dlpack(x).dtype == x.dtype
