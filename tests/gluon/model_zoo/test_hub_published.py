"""Published weights and tokenizers, beside `transformers`."""

import numpy as np
import pytest
from bert_support import from_hub
from hub_support import peers, relative_error

from minigluon import gluon, nd
from minigluon.gluon import model_zoo

pytestmark = pytest.mark.slow

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["The river runs down to the sea, and", "In 1905, a clerk in Bern"]


def their_model(name):
    transformers, _ = peers()
    (kind,) = transformers.AutoConfig.from_pretrained(name).architectures
    return getattr(transformers, kind).from_pretrained(name, dtype="float32").requires_grad_(False)


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilgpt2",
        SMOL,
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ],
)
def test_logits_and_greedy_text_are_theirs(name):
    (transformers, torch), ours = peers(), from_hub(model_zoo, name, dtype="float32")
    original, (tokens, mask) = their_model(name), from_hub(model_zoo.Tokenizer, name)(TEXTS)
    rows = transformers.AutoTokenizer.from_pretrained(name)(TEXTS)["input_ids"]
    assert tokens.asnumpy()[mask.asnumpy() == 1].tolist() == rows[0] + rows[1]
    expected = original(torch.tensor(tokens.tolist()), attention_mask=torch.tensor(mask.tolist()))
    assert relative_error(ours(tokens, mask=mask), expected.logits) < 1e-4
    if isinstance(ours, model_zoo.Decoder):
        continued = ours.generate(tokens, 20, mask=mask, stop_tokens=())[:, -20:].tolist()
        for row, continuation in zip(rows, continued):
            text = original.generate(torch.tensor([row]), max_new_tokens=20, do_sample=False)
            new = text[0, len(row) :].tolist()
            assert continuation[: len(new)] == new


def test_the_vision_transformers_logits_are_theirs():
    name, images = "google/vit-base-patch16-224", np.random.uniform(-1, 1, (1, 3, 224, 224))
    logits = from_hub(model_zoo, name)(nd.array(images))
    assert (
        relative_error(logits, their_model(name)(peers()[1].tensor(images).float()).logits) < 1e-4
    )


def test_a_chat_has_their_tokens():
    messages = [{"role": "user", "content": "Name a river."}]
    expected = peers()[0].AutoTokenizer.from_pretrained(SMOL)
    expected = expected.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
    assert from_hub(model_zoo.Tokenizer, SMOL).encode_chat(messages) == expected["input_ids"]


def test_8_bit_weights_raise_perplexity_by_under_one_per_cent():
    from pydoc_data.topics import topics

    model = from_hub(model_zoo, SMOL)
    text = " ".join(topics["execmodel"].split() + topics["objects"].split())
    tokens = nd.array(from_hub(model_zoo.Tokenizer, SMOL).encode(text)[:2048]).reshape(4, 512)

    def loss():
        rows = [row[None] for row in tokens]
        criterion = gluon.loss.SoftmaxCrossEntropyLoss()
        return np.mean([criterion(model(x)[:, :-1], x[:, 1:]).item() for x in rows])

    before = loss()
    gluon.quantize(model)
    after = loss()
    print(np.exp(before), np.exp(after))
    assert before != after and np.exp(after - before) < 1.01
