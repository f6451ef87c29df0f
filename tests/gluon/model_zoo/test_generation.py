"""`generate`: its cache, padding, stops and sampling."""

import numpy as np
import pytest
from hub_support import TINY_GPT2, TINY_LLAMA, tiny

import minigluon as mx
from minigluon import autograd, nd
from minigluon.gluon.model_zoo import generation, sampling


def without_a_cache(model, prompt, count):
    text = list(prompt)
    for _ in range(count):
        text.append(int(model(nd.array([text])).asnumpy()[0, -1].argmax()))
    return text[len(prompt) :]


@pytest.mark.parametrize("settings", [TINY_LLAMA, TINY_GPT2], ids=["llama", "gpt2"])
@pytest.mark.parametrize("hybridized", [False, True])
def test_padded_rows_continue_as_they_would_alone(settings, hybridized, monkeypatch, on_reference):
    monkeypatch.setattr(generation, "FIRST_CAPACITY", 2)  # So the cache doubles twice.
    model = tiny(settings)
    model.hybridize(False)
    expected = [without_a_cache(model, prompt, 8) for prompt in ([5, 6, 7], [8], [9, 10])]
    model.hybridize(hybridized)
    tokens = nd.array([[5, 6, 7, 0], [0, 0, 0, 8], [9, -1, 10, 0]])
    with autograd.record():  # GPT-2's dropout must stay off all the same.
        text = model.generate(tokens, 8, mask=tokens > 0)
    assert text.dtype == np.int32 and text[:, :4].tolist() == tokens.tolist()
    assert text[:, 4:].tolist() == expected


def test_compiled_steps_share_one_program_for_each_capacity(monkeypatch):
    monkeypatch.setattr(generation, "FIRST_CAPACITY", 8)
    model = tiny(num_hidden_layers=1)
    with mx.config.override(backend="reference"):
        expected = without_a_cache(model, [1, 2, 3], 14)
    model.hybridize()
    assert model.generate([[1, 2, 3]], 14)[0, 3:].tolist() == expected
    assert len(model._traces.misses) == 3  # The prompt, and steps with room for 8 and for 16.


def test_a_row_ends_at_a_stop_token_and_is_padded(on_reference):
    model, prompts = tiny(pad_token_id=39), [[1, 2], [3, 4]]
    first, second = model.generate(prompts, 6)[:, 2:].tolist()
    assert first[1] not in (first[0], *second[:4]) and second[3] not in (first[0], *second[:3])
    model.settings["eos_token_id"] = [first[1], second[3]]
    assert model.generate(prompts, 6)[:, 2:].tolist() == [[*first[:2], 39, 39], second[:4]]
    assert list(model.stream(prompts, 6, stop_tokens=())) == list(map(list, zip(first, second)))
    assert model.generate(prompts, 0).tolist() == prompts


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"temperature": 1}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"temperature": 0, "top_k": 3}, [0, 1, 0, 0]),
        ({"top_k": 3}, [0, 4, 2, 3]),
        ({"top_p": 0.65}, [0, 4, 0, 3]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"top_k": 2, "top_p": 0.5}, [0, 1, 0, 0]),
        ({"top_k": 9, "top_p": 1}, [1, 4, 2, 3]),
    ],
)
def test_sampling_follows_the_kept_probabilities(options, weights, on_reference):
    drawn = sampling.Sampler(**options)(np.log(np.tile([0.1, 0.4, 0.2, 0.3], (2000, 1))))
    shares, expected = np.bincount(drawn, minlength=4) / 2000, np.divide(weights, sum(weights))
    assert ((shares == 0) == (expected == 0)).all()
    np.testing.assert_allclose(shares, expected, atol=0.035)


def test_a_seed_repeats_a_sample(on_reference):
    model, texts = tiny(), []
    for seed in (1, 1, 2):
        mx.random.seed(seed)
        texts.append(model.generate([[1]], 8, temperature=2).tolist())
    assert texts[0] == texts[1] != texts[2]


def test_it_takes_and_gives_the_arrays_of_mx_np(on_reference):
    model = tiny()
    expected = model.generate([[1, 2]], 4).tolist()
    mx.npx.set_np()
    try:
        text = model.generate(mx.np.array([[1, 2]]), 4)
    finally:
        mx.npx.reset_np()
    assert isinstance(text, mx.np.ndarray) and text.tolist() == expected


@pytest.mark.parametrize(
    ("tokens", "options", "complaint"),
    [
        ([1, 2], {}, r"tokens must be numbers of shape \(batch, length\)"),
        ([[1, 2], [3]], {}, "padded to one length"),
        ("text", {}, "tokens must be"),
        ([[40]], {}, "from 0 to 39"),
        ([[1.5]], {}, "whole numbers"),
        ([[1]], {"mask": [[0]]}, "each row of mask"),
        ([[1]], {"mask": [[1, 1]]}, "mask must be of shape"),
        ([[1]], {"temperature": -1}, "temperature"),
        ([[1]], {"top_k": 0}, "top_k"),
        ([[1]], {"top_p": 2}, "top_p"),
        ([[1]], {"repetition_penalty": 0}, "repetition_penalty"),
        ([[1]], {"stop_tokens": "."}, "each stop token"),
        ([[1] * 30], {}, "at most 3 after this prompt"),
    ],
)
def test_wrong_arguments_are_named_before_the_first_step(tokens, options, complaint):
    with pytest.raises(mx.MXNetError, match=complaint):
        tiny(TINY_GPT2).stream(tokens, 4, **options)


def test_scores_of_nan_are_an_error(on_reference):
    model = tiny()
    model.norm.gamma.set_data(nd.full(16, np.nan))
    with pytest.raises(mx.MXNetError, match="not finite"):
        model.generate([[1]], 1)


def test_layers_that_are_recomputed_in_training_still_generate(on_reference):
    model = tiny()
    expected = model.generate([[1, 2]], 3).tolist()
    model.layers.register_child(mx.gluon.nn.Recompute(model.layers[0]), "0")
    assert model.generate([[1, 2]], 3).tolist() == expected


def test_padding_takes_no_part_in_the_repetition_penalty(on_reference):
    model = tiny(repetition_penalty=50.0)
    (likeliest,) = next(model.stream([[5]], 1))
    alone = model.generate([[5]], 12)[0, 1:].tolist()
    assert alone != model.generate([[5]], 12, repetition_penalty=1)[0, 1:].tolist()
    padded = model.generate([[likeliest, 5], [1, 2]], 12, mask=[[0, 1], [1, 1]])
    assert padded[0, 2:].tolist() == alone


def test_the_models_settings_shape_a_draw_and_never_start_one(on_reference):
    model = tiny()
    greedy = model.generate([[1]], 8).tolist()
    model.generation_settings.update(do_sample=True, temperature=9.0, top_k=0)
    assert model.generate([[1]], 8).tolist() == greedy
    model.generation_settings["top_k"] = 1
    assert model.generate([[1]], 8, temperature=9).tolist() == greedy
    assert model.generate([[1]], 8, top_k=40).tolist() != greedy


@pytest.mark.parametrize(
    ("name", "neutral", "given", "options"),
    [
        ("no_repeat_ngram_size", 0, 2, {}),
        ("num_beams", 1, 4, {}),
        ("suppress_tokens", [], [0], {}),
        ("forced_eos_token_id", None, 0, {}),
        ("min_p", 0.0, 0.1, {"temperature": 1}),
    ],
)
def test_a_setting_that_is_not_implemented_is_named(name, neutral, given, options):
    model = tiny(**{name: given})
    with pytest.raises(mx.MXNetError, match=f"sets {name} to"):
        model.stream([[1]], 1, **options)
    model.generation_settings[name] = neutral
    assert list(model.stream([[1]], 0, **options)) == []
