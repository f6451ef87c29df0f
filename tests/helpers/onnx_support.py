"""Running exported models on ONNX Runtime."""

import numpy as np
import pytest

import minigluon as mx

pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")


def session_of(path):
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def assert_agrees(path, block, *inputs, tolerance=1e-4):
    """Check that the file at `path` gives what `block` gives."""
    session = session_of(path)
    feeds = {given.name: x.asnumpy() for given, x in zip(session.get_inputs(), inputs, strict=True)}
    expected = block(*inputs)
    expected = [expected] if isinstance(expected, mx.nd.NDArray) else expected
    for actual, due in zip(session.run(None, feeds), expected, strict=True):
        assert (actual.shape, actual.dtype) == (due.shape, due.dtype)
        np.testing.assert_allclose(actual, due.asnumpy(), rtol=tolerance, atol=tolerance)
