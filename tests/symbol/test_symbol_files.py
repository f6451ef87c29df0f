"""The JSON format: MXNet's spellings, its older versions, and files that are not sound."""

import json
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigluon as mx
from minigluon import gluon, nd, sym

A, B = sym.var("a"), sym.var("b")


@pytest.mark.parametrize(
    "graph, op, attributes",
    [
        (A + B, "broadcast_add", {}),
        (A + 1.5, "_plus_scalar", {"scalar": "1.5"}),
        (np.float32(2) * A, "_mul_scalar", {"scalar": "2.0"}),
        (1 - A, "_rminus_scalar", {"scalar": "1"}),
        (sym.greater(1, A), "_lesser_scalar", {"scalar": "1"}),
        (sym.full((2,), 3), "_full", {"shape": "(2,)", "value": "3"}),
        (sym.concat(A, B, dim=0), "Concat", {"dim": "0", "num_args": "2"}),
        (sym.contrib.div_sqrt_dim(A), "_contrib_div_sqrt_dim", {}),
        (A.astype(np.int32), "Cast", {"dtype": "int32"}),
        (A[:, 1:], "slice", {"begin": "(None, 1)", "end": "(None, None)"}),
        (A.split_v2((1, 3)), "_split_v2", {"axis": "0", "indices": "(0, 1, 3)", "sections": "0"}),
        (
            sym.random.exponential(4, shape=2),
            "_random_exponential",
            {"lam": "0.25", "shape": "(2,)"},
        ),
    ],
)
def test_nodes_are_spelled_as_mxnet_spells_them(graph, op, attributes):
    last = json.loads(graph.tojson())["nodes"][-1]
    assert (last["op"], last["name"], last.get("attrs", {})) == (op, graph.name, attributes)
    assert sym.load_json(graph.tojson()).tojson() == graph.tojson()


def test_amp_casts_are_left_out_unless_asked_for():
    graph = sym.relu(sym.amp_cast(A, "float16"))
    assert "amp_cast" not in graph.tojson() and "amp_cast" in graph.tojson(remove_amp_cast=False)


def variable(name, **fields):
    return {"op": "null", "name": name, "inputs": [], **fields}


def node(op, *inputs, **fields):
    return {"op": op, "name": "n", "inputs": [[i, 0] for i in inputs], **fields}


def text_of(*nodes, **fields):
    return json.dumps({"nodes": nodes, "heads": [[len(nodes) - 1, 0]], **fields})


def test_version_0_8_has_params_and_no_auxiliary_inputs():
    text = text_of(
        *(variable(name, param={}) for name in ("data", "gamma", "beta")),
        node("_MulScalar", 0, param={"scalar": "2"}),
        node("BatchNorm", 3, 1, 2, param={"eps": "0"}, attr={"ctx_group": "one", "mine": "x"}),
    )
    graph = sym.load_json(text)
    assert graph.list_auxiliary_states() == ["n_moving_mean", "n_moving_var"]
    assert (graph.attr("ctx_group"), graph.attr("mine")) == ("one", "x")
    block = gluon.SymbolBlock(graph, sym.var("data"))
    block.initialize(mx.init.One())
    assert block(nd.array([[3]])).asscalar() == 7


def test_version_0_11_mixes_notes_with_python_2_attributes():
    attributes = {"shape": "(2L, -1L)", "__lr_mult__": "2", "wd_mult": "0"}
    graph = sym.load_json("\ufeff" + text_of(variable("x"), node("Reshape", 0, attr=attributes)))
    assert graph.infer_shape(x=(6,))[1] == [(2, 3)] and graph.attr("__wd_mult__") == "0"


X = variable("x")


@pytest.mark.parametrize(
    "text, words",
    [
        ("", "not a symbol in JSON"),
        ("[" * 100_000, "not a symbol in JSON"),
        ("[]", "'nodes' is a list"),
        (text_of(X, heads=[]), "'heads' must name"),
        (text_of(X, heads=[[0, 1]]), "not an output"),
        (text_of(X, node("relu", 1)), "node 1 .*not an output of an earlier node"),
        (text_of(X, node("relu", -1)), "not an output"),
        (text_of(X, node("relu", 0, 0)), r"relu takes the inputs \['data'\], got 2"),
        (text_of(X, node("Teleport", 0)), "no operator 'Teleport'"),
        (text_of(X, node("_subscript", 0, attrs={"key": "0"})), "no operator '_subscript'"),
        (text_of(X, node("sum", 0, attrs={"axes": "0"})), "no argument 'axes'"),
        (text_of(X, node("sum", 0, attrs={"axis": 0})), "must be strings"),
        (text_of(X, node("sum", 0, attrs={"axis": "-" * 9000 + "1"})), "node 1"),
        (text_of(X, node("relu", attrs={"data": "1"})), "data must be an input"),
        (text_of(X, node("_plus_scalar", 0, attrs={"scalar": "one"})), "scalar must be a number"),
        (text_of(X, node("SliceChannel", 0, attrs={"num_outputs": "9999999999"})), "at most"),
        (text_of(variable("x", attrs={"__shape__": "big"})), "__shape__ must be"),
        (text_of(variable("x", attrs={"__dtype__": "99"})), "__dtype__ must be"),
    ],
    ids=lambda value: value[:40],
)
def test_a_malformed_file_is_refused_by_name(text, words, tmp_path):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(mx.MXNetError, match=f"bad.json.*{words}"):
        sym.load(tmp_path / "bad.json")


def test_an_attribute_is_never_run(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(mx.MXNetError, match="axis must be"):
        sym.load_json(text_of(X, node("sum", 0, attrs={"axis": code})))
    assert not list(tmp_path.iterdir())


def test_a_file_chooses_only_plain_initializers():
    graph = A * sym.var("w", shape=(1,), init='["load", {"param": "other.params"}]')
    assert gluon.SymbolBlock(sym.load_json(graph.tojson()), A).params["w"].init is None


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    (A + 1).save(tmp_path / "net.json")
    monkeypatch.setattr("minigluon.symbol.files.reading.MOST_BYTES", 100)
    with pytest.raises(mx.MXNetError, match="larger than the limit"):
        sym.load(tmp_path / "net.json")


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    A.save(tmp_path / "net.json")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(mx.MXNetError, match="No space"):
        B.save(tmp_path / "net.json")
    assert sym.load(tmp_path / "net.json").name == "a"


_LAYERS = sym.BatchNorm(sym.Convolution(A, kernel=(1, 1), num_filter=2)).split(2)
_SOUND = sym.concat(_LAYERS[0] * 2, _LAYERS[1] + sym.zeros((0, 1, 3, 3))).split_v2(2).tojson()
_ODD = [None, -1, 7, 1.5, True, "", "None", "0", "-3", "(0,)", "()", "nan", "relu", "null", [], {}]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_a_damaged_file_loads_or_raises_our_error(data):
    document = part = json.loads(_SOUND)
    holder, key = document, "nodes"
    for _ in range(data.draw(st.integers(1, 5))):
        part = holder[key]
        if isinstance(part, list | dict) and part:
            keys = list(part) if isinstance(part, dict) else range(len(part))
            holder, key = part, data.draw(st.sampled_from(keys))
    holder[key] = data.draw(st.sampled_from(_ODD))
    try:
        graph = sym.load_json(json.dumps(document))
        graph.infer_shape_partial(**{graph.list_inputs()[0]: (2, 1, 3, 3)})
    except mx.MXNetError as error:
        assert str(error)
    else:
        assert sym.load_json(graph.tojson()).list_outputs() == graph.list_outputs()
