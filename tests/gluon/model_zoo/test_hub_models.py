"""Models that `transformers` saved give its results here, and those saved here load there."""

import json

import numpy as np
import pytest
from hub_support import SIZES, peers, relative_error, theirs

from minigluon import autograd, nd
from minigluon.gluon import model_zoo

pytestmark = pytest.mark.usefixtures("on_reference")

GPT2 = {"vocab_size": 40, "n_embd": 16, "n_layer": 2, "n_head": 4, "n_positions": 32}
GPT2 |= {"bos_token_id": 1, "eos_token_id": 2}
DISTIL = {"vocab_size": 40, "dim": 16, "n_layers": 2, "n_heads": 4, "hidden_dim": 24}
VIT = {key: size for key, size in SIZES.items() if "hidden" in key or "heads" in key}
VIT |= {"intermediate_size": 24, "image_size": 8, "patch_size": 4}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 30,
}
DECODERS = [
    ("GPT2LMHeadModel", GPT2),
    (
        "GPT2LMHeadModel",
        GPT2
        | {
            "n_inner": 20,
            "activation_function": "relu",
            "layer_norm_epsilon": 0.1,
            "tie_word_embeddings": False,
            "scale_attn_by_inverse_layer_idx": True,
        },
    ),
    ("GPT2LMHeadModel", GPT2 | {"scale_attn_weights": False, "activation_function": "gelu"}),
    ("LlamaForCausalLM", SIZES | {"num_key_value_heads": 2, "tie_word_embeddings": True}),
    (
        "LlamaForCausalLM",
        SIZES
        | {
            "head_dim": 12,
            "attention_bias": True,
            "mlp_bias": True,
            "rope_parameters": LLAMA3,
            "hidden_act": "gelu_pytorch_tanh",
            "rms_norm_eps": 0.1,
        },
    ),
    ("LlamaForCausalLM", SIZES | {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    ("Qwen2ForCausalLM", SIZES | {"num_key_value_heads": 1, "rope_theta": 50.0}),
]
ENCODERS = [
    ("BertModel", SIZES),
    ("BertForSequenceClassification", SIZES | {"num_labels": 3, "hidden_act": "relu"}),
    ("BertForTokenClassification", SIZES | {"num_labels": 5, "layer_norm_eps": 0.1}),
    ("BertForMaskedLM", SIZES | {"hidden_act": "gelu_new"}),
    ("BertForMaskedLM", SIZES | {"tie_word_embeddings": False}),
    ("RobertaForSequenceClassification", SIZES | {"num_labels": 1, "pad_token_id": 3}),
    ("RobertaForMaskedLM", SIZES | {"hidden_act": "relu"}),
    ("DistilBertModel", DISTIL | {"sinusoidal_pos_embds": True}),
    ("DistilBertForSequenceClassification", DISTIL | {"activation": "relu"}),
    ("DistilBertForMaskedLM", DISTIL),
]
VITS = [
    ("ViTForImageClassification", VIT | {"num_labels": 4}),
    ("ViTForImageClassification", VIT | {"qkv_bias": False, "image_size": [8, 13]}),
    ("ViTModel", VIT | {"num_channels": 1, "pooler_output_size": 5, "pooler_act": "relu"}),
]
TOKENS = np.random.RandomState(0).randint(1, 40, (3, 9))
MASK = (np.arange(9) < np.c_[[9, 4, 6]]).astype(int)


def over(cases):
    return pytest.mark.parametrize("kind, options", cases, ids=[kind for kind, _ in cases])


def both(kind, options, folder):
    original = theirs(kind, **options)
    original.save_pretrained(folder)
    return model_zoo.from_pretrained(folder), original


def their_results(model, **inputs):
    torch = peers()[1]
    with torch.no_grad():
        results = model(**{name: torch.tensor(x) for name, x in inputs.items()})
    return [x.numpy() for x in results.values() if isinstance(x, torch.Tensor)]


def assert_agree_both_ways(ours, original, results, folder, **inputs):
    expected = their_results(original, **inputs)
    results = results if isinstance(results, tuple) else [results]
    for result, wanted in zip(results, expected, strict=True):
        assert relative_error(result, wanted) < 1e-5
    ours.save_pretrained(folder / "ours")
    again = peers()[0].AutoConfig.from_pretrained(folder / "ours").architectures
    assert again == [type(original).__name__]
    reloaded = type(original).from_pretrained(folder / "ours")
    for result, wanted in zip(their_results(reloaded, **inputs), expected, strict=True):
        assert relative_error(result, wanted) < 1e-6


@over(DECODERS)
def test_a_decoder_gives_their_logits_and_their_greedy_text(kind, options, tmp_path):
    ours, original = both(kind, options, tmp_path)
    logits = ours(nd.array(TOKENS), nd.array(MASK))
    assert_agree_both_ways(ours, original, logits, tmp_path, input_ids=TOKENS, attention_mask=MASK)

    torch, padded_first = peers()[1], MASK[:, ::-1].copy()
    text = original.generate(
        torch.tensor(TOKENS),
        attention_mask=torch.tensor(padded_first),
        max_new_tokens=8,
        do_sample=False,
    )
    assert ours.generate(TOKENS, 8, mask=padded_first).tolist() == text.tolist()


@over(ENCODERS)
def test_an_encoder_gives_their_results(kind, options, tmp_path):
    ours, original = both(kind, options, tmp_path)
    tokens = np.where(MASK, TOKENS, original.config.pad_token_id)
    inputs = {"input_ids": tokens, "attention_mask": MASK}
    if not kind.startswith("Distil"):
        inputs["token_type_ids"] = TOKENS % 2
    results = ours(nd.array(tokens), nd.array(TOKENS % 2), mask=nd.array(MASK))
    assert_agree_both_ways(ours, original, results, tmp_path, **inputs)


@over(VITS)
def test_a_vision_transformer_gives_their_results(kind, options, tmp_path):
    ours, original = both(kind, options, tmp_path)
    images = np.random.normal(size=(2, *ours.image_shape)).astype("float32")
    assert_agree_both_ways(ours, original, ours(nd.array(images)), tmp_path, pixel_values=images)


@over([DECODERS[0], DECODERS[3]])
def test_a_decoders_gradients_are_theirs(kind, options, tmp_path):
    ours, original = both(kind, options, tmp_path)
    torch, head = peers()[1], np.random.normal(size=(3, 9, 40)).astype("float32")
    original(torch.tensor(TOKENS)).logits.backward(torch.tensor(head))
    with autograd.record(train_mode=False):
        logits = ours(nd.array(TOKENS))
    logits.backward(nd.array(head), train_mode=False)
    expected = original.get_input_embeddings().weight.grad
    assert relative_error(ours.words.weight.grad(), expected) < 1e-5


@over([DECODERS[0], DECODERS[6], ENCODERS[1]])
@pytest.mark.parametrize("stored", ["bfloat16", "float16"])
def test_shards_load_in_their_stored_dtype(kind, options, stored, tmp_path):
    original = theirs(kind, **options).to(getattr(peers()[1], stored))
    original.save_pretrained(tmp_path, max_shard_size="2KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    (expected,) = their_results(
        type(original).from_pretrained(tmp_path, dtype="float32"), input_ids=TOKENS
    )

    kept, widened = (model_zoo.from_pretrained(tmp_path, dtype) for dtype in (None, "float32"))
    assert {x.dtype.name for x in kept.collect_params().values()} == {stored}
    assert {x.dtype.name for x in widened.collect_params().values()} == {"float32"}
    assert relative_error(widened(nd.array(TOKENS)), expected) < 1e-5
    is_decoder = isinstance(kept, model_zoo.Decoder)  # It computes in float32 all the same.
    assert relative_error(kept(nd.array(TOKENS)), expected) < (1e-5 if is_decoder else 0.05)


def test_the_rotary_options_of_older_files_are_read(tmp_path):
    _, original = both(*DECODERS[4], tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    rope = settings.pop("rope_parameters")
    settings |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    logits = model_zoo.from_pretrained(tmp_path)(nd.array(TOKENS))
    assert relative_error(logits, their_results(original, input_ids=TOKENS)[0]) < 1e-5


@over([ENCODERS[3], ENCODERS[6], ENCODERS[8], VITS[2]])
def test_a_new_classifier_keeps_the_body_and_loads_there(kind, options, tmp_path):
    before, _ = both(kind, options, tmp_path)
    ours = model_zoo.from_pretrained(tmp_path, num_classes=7)
    for path, parameter in ours.params_by_path(".*layers").items():
        assert parameter.data().tolist() == before.params_by_path()[path].data().tolist()
    ours.save_pretrained(tmp_path / "ours")
    reloaded = getattr(peers()[0], ours.settings["architectures"][0])
    name, x = "input_ids", TOKENS
    if kind.startswith("ViT"):
        name, x = "pixel_values", np.random.normal(size=(3, 1, 8, 8)).astype("float32")
    (expected,) = their_results(reloaded.from_pretrained(tmp_path / "ours"), **{name: x})
    assert expected.shape == (3, 7) and relative_error(ours(nd.array(x)), expected) < 1e-5


def test_the_repetition_penalty_in_their_file_gives_their_text(tmp_path):
    original = theirs(DECODERS[6][0], **DECODERS[6][1])
    original.generation_config.update(repetition_penalty=1.5, do_sample=True, temperature=0.7)
    original.save_pretrained(tmp_path)
    text = original.generate(peers()[1].tensor(TOKENS), max_new_tokens=12, do_sample=False)
    ours = model_zoo.from_pretrained(tmp_path)
    assert ours.generate(TOKENS, 12).tolist() == text.tolist()
    assert ours.generate(TOKENS, 12, repetition_penalty=1).tolist() != text.tolist()


def test_the_trained_length_may_stand_outside_the_rotary_options(tmp_path):
    _, original = both(*DECODERS[4], tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    settings["original_max_position_embeddings"] = 12
    (tmp_path / "config.json").write_text(json.dumps(settings))
    (expected,) = their_results(type(original).from_pretrained(tmp_path), input_ids=TOKENS)
    assert relative_error(model_zoo.from_pretrained(tmp_path)(nd.array(TOKENS)), expected) < 1e-5
