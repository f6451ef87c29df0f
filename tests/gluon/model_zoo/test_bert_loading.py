"""Loading weights and tokenizers from folders, and what goes wrong with that and with the hub."""

import dataclasses
import functools
import http.server
import json
import sys
import threading
import time
from importlib import metadata
from pathlib import Path

import huggingface_hub.constants
import ml_dtypes
import numpy as np
import pytest
from bert_support import narrow
from safetensors.numpy import save_file

import minigluon as mx
from minigluon.gluon.model_zoo import bert, hub
from minigluon.support import extras

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "##s", "Cat"]


def saved_weights():
    """Return a one-layer BERT's arrays under the names that a masked language model saves."""
    shapes = {
        "embeddings.word_embeddings.weight": (50, 32),
        "embeddings.position_embeddings.weight": (16, 32),
        "embeddings.token_type_embeddings.weight": (2, 32),
    }
    layer = "encoder.layer.0"
    dense = {f"{layer}.attention.self.{name}": (32, 32) for name in ("query", "key", "value")}
    dense |= {f"{layer}.attention.output.dense": (32, 32), "pooler.dense": (32, 32)}
    dense |= {f"{layer}.intermediate.dense": (64, 32), f"{layer}.output.dense": (32, 64)}
    for name, shape in dense.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    for name in ("embeddings", f"{layer}.attention.output", f"{layer}.output"):
        shapes |= {f"{name}.LayerNorm.gamma": (32,), f"{name}.LayerNorm.beta": (32,)}
    weights = {f"bert.{name}": np.random.normal(size=shape) for name, shape in shapes.items()}
    return weights | {
        "cls.predictions.bias": np.ones(50),
        "bert.embeddings.position_ids": np.ones(16),
    }


def write(folder, weights, dtype=np.float32, **settings):
    (folder / "config.json").write_text(json.dumps(dataclasses.asdict(narrow(1)) | settings))
    save_file({name: x.astype(dtype) for name, x in weights.items()}, folder / "model.safetensors")
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return folder


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_folder_loads_as_float32_without_its_head(dtype, tmp_path):
    weights = saved_weights()
    model = bert.BERTModel.from_pretrained(write(tmp_path, weights, dtype), mx.cpu(1), dropout=0.25)
    loaded = model.layers[0].contract.weight.data(mx.cpu(1))
    expected = weights["bert.encoder.layer.0.output.dense.weight"].astype(dtype)
    np.testing.assert_array_equal(loaded.asnumpy(), expected.astype(np.float32), strict=True)
    assert model.config == narrow(1, dropout=0.25)


def test_a_missing_pooler_must_be_asked_away(tmp_path):
    write(tmp_path, {name: x for name, x in saved_weights().items() if "pooler" not in name})
    with pytest.raises(mx.MXNetError, match="use_pooler=False"):
        bert.BERTModel.from_pretrained(tmp_path)
    assert bert.BERTModel.from_pretrained(str(tmp_path), use_pooler=False).pooler is None


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"model_type": "gpt2"}, "model_type in config.json must be one of 'bert'"),
        ({"hidden_act": "mish"}, "hidden_act"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"num_hidden_layers": 2}, "layers.1.attention.query.weight"),
        ({"vocab_size": 51}, r"saved with shape \(50, 32\)"),
    ],
)
def test_another_model_is_refused(settings, complaint, tmp_path):
    with pytest.raises(mx.MXNetError, match=complaint):
        bert.BERTModel.from_pretrained(write(tmp_path, saved_weights(), **settings))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (bert.BERTModel, "config.json"),
        (bert.BERTModel, "model.safetensors"),
        (bert.BERTTokenizer, "tokenizer.json"),
    ],
)
def test_a_damaged_or_missing_file_is_named(kind, name, tmp_path):
    (write(tmp_path, saved_weights()) / name).write_text("{cut")
    (tmp_path / "vocab.txt").unlink()
    with pytest.raises(mx.MXNetError, match=f"{name} is damaged"):
        kind.from_pretrained(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(mx.MXNetError, match=f"has no {name}"):
        kind.from_pretrained(tmp_path)


def test_wrong_sources_are_named(tmp_path):
    for source, options, complaint in (
        (tmp_path / "absent", {}, "there is no folder"),
        (tmp_path, {"revision": "main"}, "revision"),
        (None, {}, "source must be"),
        ("not/a/name", {}, "is no folder"),
    ):
        with pytest.raises(mx.MXNetError, match=complaint):
            bert.BERTModel.from_pretrained(source, **options)


def test_being_offline_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(hub.HubUnreachableError, match="hf download google-bert/bert-base-uncased"):
        bert.BERTModel.from_pretrained("google-bert/bert-base-uncased")


def test_a_download_that_is_cut_raises_our_error(monkeypatch, tmp_path):
    class Cutting(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", '"b"')
            self.send_header("Content-Length", "1000")
            self.end_headers()

        do_GET = do_HEAD

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # Between the client's retries.
    with http.server.HTTPServer(("127.0.0.1", 0), Cutting) as server:
        place = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path}
        download = functools.partial(huggingface_hub.hf_hub_download, token=False, **place)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            with pytest.raises(mx.MXNetError, match=r"fetching its config\.json .* failed"):
                hub.ModelFiles("test", "hub", "some/model", None).find("config.json")
        finally:
            server.shutdown()


def test_a_missing_extra_names_the_command_and_the_project(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ImportError, match="needs safetensors") as caught:
        bert.BERTModel.from_pretrained(write(tmp_path, saved_weights()))
    assert f"pip install -e '{Path(mx.__file__).resolve().parents[1]}[bert]'" in str(caught.value)


def test_an_installed_copy_names_where_it_came_from(monkeypatch, tmp_path):
    origin = {"url": "file:///code/minigluon", "vcs_info": {"vcs": "git"}}
    (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(extras, "__file__", str(tmp_path / "minigluon" / "support" / "extras.py"))
    monkeypatch.setattr(metadata, "distribution", lambda name: metadata.PathDistribution(tmp_path))
    assert extras.install_command("bert").endswith("'minigluon[bert] @ git+file:///code/minigluon'")


def tokenized(folder, *sentences, **options):
    tokenizer = bert.BERTTokenizer.from_pretrained(write(folder, {}), **options)
    return [array.asnumpy().tolist() for array in tokenizer(*sentences)]


def test_the_tokenizer_pads_and_marks_second_sentences(tmp_path):
    assert tokenized(tmp_path, ["a", "Cats"], ["dog", "a"], pad_multiple=4) == [
        [[2, 5, 3, 0, 3, 1, 1, 1], [2, 6, 7, 3, 5, 3, 1, 1]],
        [[0, 0, 0, 1, 1, 0, 0, 0], [0, 0, 0, 0, 1, 1, 0, 0]],
        [5, 6],
    ]


def test_the_tokenizer_cuts_only_when_asked_and_keeps_the_models_case(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert tokenized(tmp_path, ["a " * 600])[2] == [602]
    assert tokenized(tmp_path, ["Cat a a a a"], max_length=5, pad_multiple=4)[0] == [
        [2, 8, 5, 5, 3]
    ]


@pytest.mark.parametrize(
    ("sentences", "complaint"),
    [(["a cat"], "texts"), ([[]], "texts"), ([["a", 1]], "texts"), ([["a"], ["a", "a"]], "pairs")],
)
def test_the_tokenizer_names_wrong_sentences(sentences, complaint, tmp_path):
    with pytest.raises(mx.MXNetError, match=complaint):
        tokenized(tmp_path, *sentences)
