"""Parameters in safetensors files, exchanged with the library and with PyTorch."""

import json
import os

import numpy as np
import pytest
from safetensors import numpy as library

import minigluon as mx
from minigluon import gluon, nd
from minigluon.base import DTYPES

pytestmark = pytest.mark.usefixtures("on_reference")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "x.safetensors"


def test_every_dtype_goes_to_the_library_and_back(file):
    given = {name: np.arange(6).reshape(2, 3).astype(x).T for name, x in DTYPES.items()}
    given["empty"] = np.zeros((0, 2), "float32")
    nd.save(file, {name: nd.from_numpy(x) for name, x in given.items()})
    for loaded in (library.load_file(file), {k: x.asnumpy() for k, x in nd.load(file).items()}):
        assert loaded.keys() == given.keys()
        for name, x in given.items():
            np.testing.assert_array_equal(loaded[name], x, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_layer_goes_to_pytorch_and_back(dtype, file):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    theirs, ours = torch.nn.Linear(3, 2).to(getattr(torch, dtype)), gluon.nn.Dense(2, dtype=dtype)
    save_file(theirs.state_dict(), file)
    ours.load_parameters(file)
    assert ours.weight.data().astype("float32").asnumpy().tolist() == theirs.weight.tolist()
    ours.bias.set_data(nd.array([5, 6], dtype=dtype))
    ours.save_parameters(file)
    theirs.load_state_dict(load_file(file))
    assert theirs.bias.tolist() == [5, 6]


def test_a_scalar_loads_and_is_writable(file):
    library.save_file({"count": np.array(7)}, file)
    count = nd.load(file)["count"]
    count += 1
    assert count.asnumpy().tolist() == [8]


def test_mxnets_format_loads_under_this_extension(file, tmp_path):
    nd.save(tmp_path / "x.params", [nd.ones(2)])
    os.rename(tmp_path / "x.params", file)
    assert nd.load(file)[0].shape == (2,)


def test_a_refused_or_failed_save_keeps_the_old_file(file, monkeypatch):
    file.write_bytes(b"old")
    x = nd.ones((2, 2))
    bad = {"need names": [x], "sparse": {"x": x.tostype("csr")}, "keeps": {"__metadata__": x}}
    for complaint, data in bad.items():
        with pytest.raises(mx.MXNetError, match=complaint):
            nd.save(file, data)
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.close(-1))
    with pytest.raises(mx.MXNetError, match="cannot write"):
        nd.save(file, {"x": x})
    assert file.read_bytes() == b"old" and list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    "dtype, shape, end",
    [
        ("F32", [2**40], 2**42),
        ("F32", [2], 4),
        ("I16", [2], 4),
        ("X", [1], 4),
        ("U8", [1] * 99 + [4], 4),
    ],
)
def test_a_header_that_does_not_fit_is_refused(dtype, shape, end, file):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}}).encode()
    file.write_bytes(len(header).to_bytes(8, "little") + header + bytes(4))
    with pytest.raises(mx.MXNetError, match=r"x\.safetensors( is damaged|: .* has the dtype I16)"):
        nd.load(file)
