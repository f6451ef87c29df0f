"""Train a small GPT to predict the next character of a text, and let it write."""

import argparse
import math

import curves
import numpy as np
import texts
from tqdm import tqdm

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import nn


class Layer(gluon.HybridBlock):
    """Each character reads those before it, and then goes through a small network by itself."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm()
        # Rotary positions tell attention how far apart two characters are.
        self.attention = nn.MultiHeadAttention(units, num_heads=4, causal=True, rotary=True)
        self.network = nn.HybridSequential()
        self.network.add(
            nn.RMSNorm(),
            nn.Dense(4 * units, "gelu", flatten=False),
            nn.Dense(units, flatten=False),
        )

    def forward(self, x, cache, offset):
        x = x + self.attention(self.attention_norm(x), cache=cache, offset=offset)
        return x + self.network(x)


class GPT(gluon.HybridBlock):
    """Turns characters (batch, length) into scores for the one that follows each."""

    def __init__(self, characters: int, units: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, units)
        self.layers = nn.HybridSequential()
        self.layers.add(*(Layer(units) for _ in range(layers)))
        self.norm = nn.RMSNorm()
        self.output = nn.Dense(characters, flatten=False)

    def forward(self, tokens, caches=None, offset=None):
        x = self.embedding(tokens)
        for number, layer in enumerate(self.layers):
            x = layer(x, caches[number] if caches else None, offset)
        return self.output(self.norm(x))


def windows(tokens: np.ndarray, starts: np.ndarray, length: int) -> tuple[nd.NDArray, nd.NDArray]:
    """Return pieces of the text, and the same pieces one character later: the labels."""
    pieces = tokens[starts[:, None] + np.arange(length + 1)]
    return nd.array(pieces[:, :-1], dtype="int32"), nd.array(pieces[:, 1:], dtype="int32")


def train(net: GPT, tokens: np.ndarray, options: argparse.Namespace) -> list[float]:
    """Train `net`, and return the loss of each step."""
    schedule = mx.lr_scheduler.CosineScheduler(
        options.steps, options.rate, warmup_steps=options.steps // 20
    )
    trainer = gluon.Trainer(net.collect_params(), "adamw", {"lr_scheduler": schedule, "wd": 0.01})
    criterion, history = gluon.loss.SoftmaxCrossEntropyLoss(), []
    for _ in (progress := tqdm(range(options.steps), desc="training", unit="step")):
        starts = np.random.randint(len(tokens) - options.length, size=options.batch_size)
        inputs, labels = windows(tokens, starts, options.length)
        with autograd.record():
            loss = criterion(net(inputs), labels).mean()
        loss.backward()
        trainer.step(1)
        history.append(loss.item())
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
    return history


def bits_per_character(net: GPT, tokens: np.ndarray, options: argparse.Namespace) -> float:
    starts = np.arange(0, len(tokens) - options.length, options.length)
    criterion, losses = gluon.loss.SoftmaxCrossEntropyLoss(), []
    for first in range(0, len(starts), options.batch_size):
        inputs, labels = windows(tokens, starts[first : first + options.batch_size], options.length)
        losses += criterion(net(inputs), labels).tolist()
    return float(np.mean(losses)) / math.log(2)


def sample(net: GPT, first: int, count: int, temperature: float) -> list[int]:
    """Draw `count` characters after `first`.

    The caches keep each layer's keys and values, so a step reads just the newest character. Its
    position is an array, and so every step runs the same compiled program.
    """
    caches = [layer.attention.new_cache(batch_size=1, capacity=count) for layer in net.layers]
    drawn = [first]
    for position in range(count):
        scores = net(nd.array([drawn[-1:]]), caches, nd.array([position]))
        drawn.append(nd.random.multinomial(scores[0].softmax(temperature=temperature)).item())
    return drawn[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--units", type=int, default=96, help="a multiple of 8")
    parser.add_argument("--length", type=int, default=96, help="of a piece, and of a sample")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--rate", type=float, default=5e-3)
    parser.add_argument("--temperature", type=float, default=0.6)
    parser.add_argument("--seed", type=int, default=0)
    texts.add_option(parser)
    curves.add_option(parser)
    options = parser.parse_args()
    if min(options.steps, options.layers, options.length, options.batch_size) < 1:
        parser.error("--steps, --layers, --length and --batch-size must be at least 1")
    mx.random.seed(options.seed)
    np.random.seed(options.seed)

    parts = texts.split(options.text)
    if len(parts[1]) <= options.length:
        parser.error(f"the text must have more than {10 * (options.length + 1)} characters")
    alphabet = sorted({"\n", *parts[0], *parts[1]})
    numbers = {character: number for number, character in enumerate(alphabet)}
    training, held_out = (np.array([numbers[character] for character in part]) for part in parts)

    net = GPT(len(alphabet), options.units, options.layers)
    net.initialize(mx.init.Normal(0.02))
    net.hybridize()
    history = train(net, training, options)

    counts = np.bincount(training, minlength=len(alphabet)) + 1
    baseline = -np.log2(counts / counts.sum())[held_out].mean()
    print(f"held-out bits per character: {bits_per_character(net, held_out, options):.2f}")
    print(f"from how common each character is: {baseline:.2f}")
    for _ in range(3):
        drawn = sample(net, numbers["\n"], options.length, options.temperature)
        print("sample:", repr("".join(alphabet[number] for number in drawn)))
    if options.curves:
        curves.draw(options.curves, history, "Training a small GPT")


if __name__ == "__main__":
    main()
