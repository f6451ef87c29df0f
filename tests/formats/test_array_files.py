import contextlib
import errno
import io
import os
import pickle
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigluon as mx
from minigluon import nd
from minigluon.base import DTYPES, MXNetError
from minigluon.formats import array_file

# What MXNet 1.9.1 writes for {"é": nd.ones(1)}.
FROM_MXNET = bytes.fromhex(
    "1201000000000000 0000000000000000 0100000000000000"
    "c9fa93f9 00000000 01000000 0100000000000000 01000000 00000000 00000000 0000803f"
    "0100000000000000 0200000000000000 c3a9"
)
VERSION_1, VERSION_2, VERSION_3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA


def file_of(header, *, device=1, code=0, elements=b"", count=1, names=bytes(8)):
    start = struct.pack("<3Q", 0x112, 0, count)
    return start + header + struct.pack("<3i", device, 0, code) + elements + names


def header_of(*shape, storage=0):
    return struct.pack(f"<IiI{len(shape)}q", VERSION_2, storage, len(shape), *shape)


def test_the_bytes_are_those_of_mxnet(tmp_path):
    nd.save(tmp_path / "f", {"é": nd.ones(1)})
    assert (tmp_path / "f").read_bytes() == FROM_MXNET
    assert nd.load_frombuffer(FROM_MXNET)["é"].asnumpy().tolist() == [1]


@pytest.mark.parametrize(
    ("dtype", "code"),
    [
        *zip(
            ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"], range(8)
        ),
        ("bfloat16", 12),
    ],
)
def test_every_dtype_comes_back_under_mxnets_code(dtype, code, tmp_path):
    values = np.arange(6).reshape(2, 3).astype(DTYPES[dtype])
    nd.save(tmp_path / "f", nd.array(values, dtype=dtype))
    assert (tmp_path / "f").read_bytes() == file_of(
        header_of(2, 3), code=code, elements=values.tobytes()
    )
    (loaded,) = nd.load(tmp_path / "f")
    assert loaded.dtype == values.dtype and loaded.asnumpy().tobytes() == values.tobytes()


@pytest.mark.parametrize(
    "header",
    [
        struct.pack("<3I", 2, 1, 2),
        struct.pack("<2I2q", VERSION_1, 2, 1, 2),
        struct.pack("<IiI2q", VERSION_3, 0, 2, 1, 2),
    ],
)
def test_other_versions_load_even_if_saved_on_a_gpu(header):
    (loaded,) = nd.load_frombuffer(file_of(header, device=2, elements=struct.pack("<2f", 3, 4)))
    assert loaded.asnumpy().tolist() == [[3, 4]] and loaded.context == mx.cpu()


def test_scalars_empty_arrays_and_views_keep_shape_and_order():
    grid = np.arange(12.0).reshape(3, 4)
    arrays, stream = [np.array(2.5), np.zeros((0, 3)), grid.T, grid[0, ::-2]], io.BytesIO()
    array_file.write(stream, arrays)
    loaded, names = array_file.read(stream, "test")
    assert names == []
    assert [(x.shape, x.tolist()) for x in loaded] == [(x.shape, x.tolist()) for x in arrays]


def test_loaded_arrays_are_writable_and_in_order(tmp_path):
    nd.save(str(tmp_path / "f"), {"b": nd.zeros(2), "a": nd.zeros(2)})
    loaded = nd.load(str(tmp_path / "f"))
    loaded["a"] += 1
    assert [(k, v.asnumpy().tolist()) for k, v in loaded.items()] == [("b", [0, 0]), ("a", [1, 1])]


def test_a_file_cut_anywhere_is_refused_by_name(tmp_path):
    for kept in range(len(FROM_MXNET)):
        (tmp_path / "cut.params").write_bytes(FROM_MXNET[:kept])
        with pytest.raises(MXNetError, match=r"cut\.params.*cut short"):
            nd.load(tmp_path / "cut.params")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (file_of(header_of(2**28)), "cut short"),
        (file_of(header_of(0), count=2**60), "cut short"),
        (file_of(header_of(0), names=struct.pack("<2Q", 1, 2**30)), "cut short"),
        (file_of(header_of(0, 2**62, 2**62)), "shape"),
        (file_of(header_of(-1, -1), elements=bytes(4)), "shape"),
        (file_of(header_of(*[1] * 33), elements=bytes(4)), "33 axes"),
        (file_of(header_of(0), code=99), "dtype code 99"),
        (file_of(header_of(0), names=struct.pack("<Q", 2)), "2 names for 1"),
        (file_of(header_of(0), names=struct.pack("<2Q", 1, 1) + b"\xff"), "UTF-8"),
        (file_of(header_of(1, storage=1)), "is damaged"),
        (file_of(header_of(1, storage=2)), "cut short"),
        (FROM_MXNET + b"more", "more bytes follow"),
        (pickle.dumps({"a": 1}), "pickle"),
        (b"version https://git-lfs", "Git LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lying_and_foreign_files_are_refused_without_allocating(content, cause):
    tracemalloc.start()
    try:
        with pytest.raises(MXNetError, match=cause):
            nd.load_frombuffer(content)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.integers(0, len(FROM_MXNET) - 1), st.integers(0, 255), max_size=4))
def test_a_damaged_file_is_refused_or_holds_no_more_than_its_bytes(changes):
    content = bytes(changes.get(position, byte) for position, byte in enumerate(FROM_MXNET))
    with contextlib.suppress(MXNetError):
        arrays, _ = array_file.read(io.BytesIO(content), "test")
        assert sum(array.nbytes for array in arrays) < len(content)


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "f").write_bytes(FROM_MXNET)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(MXNetError, match="No space"):
        nd.save(tmp_path / "f", nd.zeros(3))
    assert (tmp_path / "f").read_bytes() == FROM_MXNET


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: nd.load(path), "cannot read.*absent"),
        (lambda path: nd.load(path.parent), "cannot read"),
        (lambda path: nd.load(3), "must be a path"),
        (lambda path: nd.load_frombuffer("text"), "must be bytes"),
        (lambda path: nd.save(path / "f", []), "cannot write.*absent"),
        (lambda path: nd.save(path, np.zeros(1)), "got ndarray"),
        (lambda path: nd.save(path, {"w": [1]}), r"data\['w'\]"),
        (lambda path: nd.save(path, {1: nd.zeros(1)}), "must be strings"),
    ],
)
def test_wrong_arguments_are_named(call, message, tmp_path):
    with pytest.raises(MXNetError, match=message):
        call(tmp_path / "absent")
    assert not list(tmp_path.iterdir())
