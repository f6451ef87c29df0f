"""Fine-tune a language model from the Hugging Face hub on a text, by training LoRA adapters."""

import argparse
import math

import curves
import numpy as np
import texts
from tqdm import tqdm

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import model_zoo

criterion = gluon.loss.SoftmaxCrossEntropyLoss()


def pieces_of(tokens: list[int], length: int) -> np.ndarray:
    """Cut a text into rows of `length` + 1 tokens: the inputs, and one more label."""
    rows = len(tokens) // (length + 1)
    return np.reshape(tokens[: rows * (length + 1)], (rows, length + 1))


def loss_on(model: model_zoo.Decoder, pieces: np.ndarray) -> nd.NDArray:
    """Return, for each piece, how badly its tokens predict the next ones."""
    tokens = nd.array(pieces, dtype="int32")
    return criterion(model(tokens[:, :-1]), tokens[:, 1:])


def perplexity(model: model_zoo.Decoder, pieces: np.ndarray, batch_size: int) -> float:
    losses = []
    for first in tqdm(range(0, len(pieces), batch_size), desc="evaluating", unit="batch"):
        losses += loss_on(model, pieces[first : first + batch_size]).tolist()
    return math.exp(np.mean(losses))


def fine_tune(
    model: model_zoo.Decoder, pieces: np.ndarray, options: argparse.Namespace
) -> list[float]:
    """Give `model` adapters and train them. Return the loss of each step."""
    # This freezes the model. Frozen weights need no gradients and no optimizer states.
    adapters = gluon.lora.add(model, r"layers\..*", rank=options.rank)
    count = sum(parameter.data().size for parameter in adapters.values())
    print(f"training {count:,} numbers in {len(adapters) // 2} layers")

    schedule = mx.lr_scheduler.CosineScheduler(
        options.steps, options.rate, warmup_steps=options.steps // 10
    )
    trainer, history = gluon.Trainer(adapters, "adamw", {"lr_scheduler": schedule}), []
    for _ in (progress := tqdm(range(options.steps), desc="fine-tuning", unit="step")):
        batch = pieces[np.random.randint(len(pieces), size=options.batch_size)]
        with autograd.record():
            loss = loss_on(model, batch).mean()
        loss.backward()
        trainer.step(1)
        history.append(loss.item())
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
    return history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name, or a folder")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--length", type=int, default=64, help="how many tokens a piece has")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--held-out", type=int, default=32, help="how many pieces to evaluate on")
    parser.add_argument("--rate", type=float, default=3e-3)
    parser.add_argument("--prompt", default="A function is")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--adapter", metavar="FILE", help="write the adapters alone there")
    parser.add_argument("--save", metavar="FOLDER", help="write the merged model there")
    texts.add_option(parser)
    curves.add_option(parser)
    options = parser.parse_args()
    if min(options.steps, options.length, options.batch_size, options.held_out) < 1:
        parser.error("--steps, --length, --batch-size and --held-out must be at least 1")
    mx.random.seed(options.seed)
    np.random.seed(options.seed)

    tokenizer = model_zoo.Tokenizer.from_pretrained(options.model)
    model = model_zoo.from_pretrained(options.model, dtype="float32")
    training, held_out = (
        pieces_of(tokenizer.encode(part), options.length) for part in texts.split(options.text)
    )
    if not len(training) or not len(held_out):
        parser.error(f"the text must have more than {10 * (options.length + 1)} tokens")

    def report(when: str) -> None:
        score = perplexity(model, held_out[: options.held_out], options.batch_size)
        print(f"held-out perplexity {when}: {score:.1f}")
        prompt = [tokenizer.encode(options.prompt)]
        text = model.generate(prompt, max_new_tokens=24, temperature=0.7, top_k=40)
        print(f"  {tokenizer.decode(text[0])!r}")

    report("before")
    history = fine_tune(model, training, options)
    if options.adapter:
        gluon.lora.save(model, options.adapter)  # For `gluon.lora.load(model, file)`.
    gluon.lora.merge(model)  # Now it is a plain model again, and as fast as before.
    report("after")
    if options.save:
        model.save_pretrained(options.save)
        tokenizer.save_pretrained(options.save)
    if options.curves:
        curves.draw(options.curves, history, "Fine-tuning with LoRA")


if __name__ == "__main__":
    main()
