"""Folders in the hub's format: what is refused, tokenizers, and the command that generates."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hub_support import TINY_GPT2, TINY_LLAMA, save_tiny_decoder, tiny
from safetensors.numpy import load_file, save_file

import minigluon as mx
from minigluon import cli, gluon, nd
from minigluon.gluon import model_zoo

pytestmark = pytest.mark.usefixtures("on_reference")

CHAT = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
CHAT += "{% if add_generation_prompt %}bot:{% endif %}"


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"model_type": "mamba"}, "model_type .*'mamba'"),
        ({"architectures": ["LlamaForQuestionAnswering"]}, "LlamaForQuestionAnswering"),
        ({"hidden_act": "mish"}, "hidden_act .*'mish'"),
        ({"rope_scaling": {"type": "yarn", "factor": 2}}, "rope_scaling: type .*'yarn'"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "use_sliding_window"),
        ({"sliding_window": 4}, "sliding_window"),
        ({"layer_types": ["sliding_attention"] * 2}, "layer_types"),
        ({"is_causal": False}, "is_causal"),
        ({"model_type": "gpt2"}, "hidden_size .* written as n_embd"),
        ({"model_type": "distilbert", "dim": 16}, "num_attention_heads .* written as n_heads"),
        ({"model_type": "bert", "is_decoder": True}, "is_decoder"),
        ({"num_key_value_heads": 3}, "num_key_heads must be a divisor"),
        ({"hidden_size": "16"}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_hidden_layers": 3}, r"model.layers.2.self_attn.q_proj.weight is missing"),
        ({"num_hidden_layers": 1}, r"model.layers.1.* has no place"),
        ({"vocab_size": 41}, r"saved with shape \(40, 16\)"),
        ({"tie_word_embeddings": True}, "differ, though tie_word_embeddings"),
    ],
)
def test_what_is_not_implemented_or_does_not_fit_is_named(changes, complaint, tmp_path):
    tiny().save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(TINY_LLAMA | changes))
    with pytest.raises(mx.MXNetError, match=complaint):
        model_zoo.from_pretrained(tmp_path)


def test_wrong_arguments_and_shards_are_named(tmp_path):
    tiny().save_pretrained(tmp_path)
    for options, complaint in (({"dtype": "int8"}, "quantize"), ({"num_classes": 2}, "decoder")):
        with pytest.raises(mx.MXNetError, match=complaint):
            model_zoo.from_pretrained(tmp_path, **options)
    (tmp_path / "model.safetensors").unlink()
    for shard, complaint in (("../a.safetensors", "beside it"), ("a.safetensors", "has no a.safe")):
        index = json.dumps({"weight_map": {"x": shard}})
        (tmp_path / "model.safetensors.index.json").write_text(index)
        with pytest.raises(mx.MXNetError, match=complaint):
            model_zoo.from_pretrained(tmp_path)


def test_older_names_and_stored_masks_load(tmp_path):
    model, file = tiny(TINY_GPT2), tmp_path / "model.safetensors"
    model.save_pretrained(tmp_path)
    arrays = {name.removeprefix("transformer."): x for name, x in load_file(file).items()}
    arrays["lm_head.weight"] = arrays.pop("wte.weight")
    save_file(arrays | {"h.0.attn.bias": np.ones((1, 1, 32, 32), bool)}, file)
    loaded = model_zoo.from_pretrained(tmp_path, ctx=mx.cpu(1))
    assert loaded.output.weight is loaded.words.weight
    assert loaded(nd.ones((1, 3), mx.cpu(1))).tolist() == model(nd.ones((1, 3))).tolist()


def test_a_resnet_goes_to_a_folder_and_back(tmp_path):
    net = model_zoo.from_config({"architecture": "resnet18", "num_classes": 3})
    net.initialize()
    images = nd.random.normal(shape=(1, 3, 8, 8))
    scores = net(images)
    net.save_pretrained(tmp_path)
    assert "layer2.0.downsample.1.running_var" in load_file(tmp_path / "model.safetensors")
    assert model_zoo.from_pretrained(tmp_path)(images).tolist() == scores.tolist()
    assert model_zoo.from_pretrained(tmp_path, "bfloat16", num_classes=5)(images).shape == (1, 5)


def test_a_model_pickles():
    model = tiny()
    again = pickle.loads(pickle.dumps(model))
    assert again.generate([[1]], 3).tolist() == model.generate([[1]], 3).tolist()


@pytest.mark.parametrize("change", [gluon.lora.add, gluon.quantize])
def test_what_transformers_could_not_load_is_not_saved(change, tmp_path):
    change(model := tiny())
    with pytest.raises(mx.MXNetError, match="has no place for"):
        model.save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", ["size", "tie"])
def test_a_model_that_left_its_config_does_not_replace_a_good_folder(change, tmp_path):
    model = tiny()
    model.save_pretrained(tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    if change == "tie":
        model.output.weight = model.words.weight
    else:
        model.output = type(model.output)(5, 16, use_bias=False)
        model.output.initialize()
    with pytest.raises(mx.MXNetError, match=r"no longer fits its config.json, at \['output.weight"):
        model.save_pretrained(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_nothing_of_a_folders_former_model_is_read(tmp_path):
    save_tiny_decoder(tmp_path, chat_template=CHAT)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": 7}')
    save_tiny_decoder(tmp_path)
    assert model_zoo.from_pretrained(tmp_path).stop_tokens == [256]
    assert model_zoo.Tokenizer.from_pretrained(tmp_path).chat_template is None


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_loading_takes_little_more_memory_than_the_weights(tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 8}
    model = model_zoo.from_config(TINY_LLAMA | sizes)
    model.freeze()
    model.initialize("zeros")
    model.save_pretrained(tmp_path)
    script = """if True:
        import re, safetensors, minigluon.gluon.model_zoo.pretrained as zoo
        def peak():
            return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = peak()
        model = zoo.from_pretrained(input())
        print(peak() - before)
    """
    grown = subprocess.check_output([sys.executable, "-c", script], input=bytes(tmp_path))
    assert 0.9 < int(grown) / (tmp_path / "model.safetensors").stat().st_size < 1.3


def test_the_tokenizer_pads_and_streams_whole_characters(tmp_path):
    tokenizer = model_zoo.Tokenizer.from_pretrained(save_tiny_decoder(tmp_path, pad_token="<end>"))
    tokens, mask = tokenizer(["né", "a"])
    assert mask.tolist() == [[1, 1, 1], [1, 0, 0]] and tokens[1, 1:].tolist() == [256, 256]
    assert [tokenizer.decode(row) for row in tokens] == ["né", "a"]
    assert list(tokenizer.decode_stream(tokenizer.encode("a€<end>b"), [5])) == ["a", "€", "b"]
    with pytest.raises(mx.MXNetError, match="no chat template"):
        tokenizer.encode_chat([])


def chat(folder, template, messages):
    save_tiny_decoder(folder, chat_template=template, eos_token={"content": "<end>"})
    tokenizer = model_zoo.Tokenizer.from_pretrained(folder)
    return tokenizer.decode(tokenizer.encode_chat(messages), special_tokens=True)


def test_a_chat_template_gets_no_tools_and_the_tokens_of_older_folders(tmp_path):
    template = "{{ bos_token }}{% if tools is not none %}tools{% endif %}"
    save_tiny_decoder(tmp_path, chat_template=template)
    (tmp_path / "special_tokens_map.json").write_text('{"bos_token": "<end>"}')
    assert model_zoo.Tokenizer.from_pretrained(tmp_path).encode_chat([]) == [256]


def test_a_chat_template_gets_messages_as_data(tmp_path):
    messages = [{"role": "user", "content": "{{ 1 + 1 }}"}]
    assert chat(tmp_path, CHAT, messages) == "user: {{ 1 + 1 }}<end>bot:"


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% for", "template failed"),
    ],
)
def test_a_chat_template_stays_in_its_sandbox(template, complaint, tmp_path):
    with pytest.raises(mx.MXNetError, match=complaint):
        chat(tmp_path, template, [{"role": "user", "content": "Hello"}])


@pytest.mark.parametrize("options", [[], ["--raw"], ["--dtype", "int8"]])
def test_the_command_streams_text_and_reports_its_speed(options, tmp_path, capsys):
    folder = save_tiny_decoder(tmp_path, chat_template=CHAT, eos_token="<end>")
    model, tokenizer = (
        model_zoo.from_pretrained(folder),
        model_zoo.Tokenizer.from_pretrained(folder),
    )
    if "int8" in options:
        gluon.quantize(model)
    prompt = tokenizer.encode("Hi" if "--raw" in options else "user: Hi<end>bot:")
    text = model.generate([prompt], 6)[0, 0 if "--raw" in options else len(prompt) :]
    assert cli.main(["generate", str(folder), "Hi", "--max-new-tokens", "6", *options]) == 0
    printed = capsys.readouterr()
    assert printed.out == tokenizer.decode(text) + "\n"
    assert printed.err.startswith("6 new tokens") and "tokens a second" in printed.err


def test_the_command_names_what_is_wrong(tmp_path, capsys):
    folder = str(save_tiny_decoder(tmp_path))
    for arguments, complaint in (([""], "empty"), (["Hi", "--system", "x"], "no chat template")):
        assert cli.main(["generate", folder, *arguments]) == 1
        assert complaint in capsys.readouterr().err


def test_the_hub_is_asked_for_each_file_once(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    folder, asked = save_tiny_decoder(tmp_path), []
    monkeypatch.setattr(
        hub, "hf_hub_download", lambda _, name, **__: asked.append(name) or folder / name
    )
    model_zoo.from_pretrained("owner/model")
    assert sorted(asked) == ["config.json", "generation_config.json", "model.safetensors"]
