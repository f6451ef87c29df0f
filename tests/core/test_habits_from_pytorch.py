"""What users of PyTorch and NumPy type on `nd` arrays."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import gluon, nd


def test_arrays_give_python_numbers():
    half, whole = nd.array([0.5], dtype="bfloat16"), nd.array([[1, 2]], dtype="int64")
    assert (half.item(), type(half.item())) == (0.5, float) and type(half.tolist()[0]) is float
    assert (whole.tolist(), type(whole[0, 0].item())) == ([[1, 2]], int)
    assert f"{half:.3f} {whole.sum():02d}" == "0.500 03" and f"{whole}" == str(whole)
    with pytest.raises(mx.MXNetError, match="exactly one element"):
        f"{whole:.3f}"


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8"])
@pytest.mark.parametrize("hybridized", [False, True])
def test_masks_combine_and_stay_masks(dtype, hybridized, on_reference):
    block = gluon.nn.HybridLambda(lambda F, x: ~(x > 2) & (x != 0) | (x == 4) ^ (x > 9))
    block.hybridize(hybridized)
    x = nd.arange(5, dtype=dtype)
    assert block(x).tolist() == [0, 1, 1, 0, 1]
    with pytest.raises(IndexError):
        x[block(x)]


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("hybridized", [False, True])
def test_a_mask_joined_with_plain_0s_and_1s_is_no_list_of_positions(
    dtype, hybridized, on_reference
):
    def masks(F, x, keep):
        return (x > 0) & keep, keep | (x > 2), ~keep, (x > 0) & True, (x > 0) ^ keep.astype("bool")

    block = gluon.nn.HybridLambda(masks)
    block.hybridize(hybridized)
    x, keep = nd.arange(4, dtype=dtype), nd.array([1, 1, 0, 0], dtype=dtype)
    for mask in block(x, keep):
        with pytest.raises(IndexError):
            x[mask]
    assert x[keep].tolist() == [1, 1, 0, 0]
    assert x[nd.arange(4, dtype="int32") ^ 1].tolist() == [1, 0, 3, 2]


def test_masks_of_two_dtypes_combine_and_are_exported(tmp_path, on_reference):
    block = gluon.nn.HybridLambda(lambda F, x, y: ~((x > 0) & (y > 0)) | False)
    block.hybridize()
    x, y = nd.array([1, 1, 0]), nd.array([1, 0, 1], dtype="int32")
    assert block(x, y).tolist() == [0, 1, 1]
    block.export(tmp_path / "net")
    imported = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", ["data0", "data1"])
    assert imported(x, y).tolist() == [0, 1, 1]


def test_integers_combine_by_their_bits_and_do_not_invert():
    x = nd.array([6, 3], dtype="int32")
    assert [(x & 3).tolist(), (8 | x).tolist(), (x ^ x[0]).tolist()] == [[2, 3], [14, 11], [0, 5]]
    with pytest.raises(mx.MXNetError, match="mask of 0 and 1"):
        _ = ~x


def test_a_number_in_where_keeps_its_digits_whatever_the_condition():
    for dtype, number in (("float64", 0.1), ("int64", 2**62 + 1)):
        chosen = nd.where(nd.array([1, 0]), number, nd.zeros(2, dtype=dtype))
        assert chosen.dtype == np.dtype(dtype) and chosen.tolist() == [number, 0]


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_pytorchs_names_for_rates_get_ours(optimizer):
    with pytest.raises(mx.MXNetError, match=r"'learning_rate' for 'lr'.* 'wd' for 'weight_decay'"):
        gluon.Trainer([], optimizer, {"lr": 0.1, "weight_decay": 0.1})
