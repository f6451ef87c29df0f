"""Train a hybridized network on scikit-learn's 8x8 handwritten digits, and show its kernels."""

import argparse

import curves
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import nn


def build_network() -> nn.HybridSequential:
    net = nn.HybridSequential(prefix="digits_")
    with net.name_scope():
        for channels in (32, 64):
            net.add(nn.Conv2D(channels, 3), nn.BatchNorm(), nn.Activation("relu"))
        net.add(nn.MaxPool2D(), nn.Dense(64, activation="relu"), nn.Dropout(0.25), nn.Dense(10))
    return net


def accuracy(net: gluon.Block, images: np.ndarray, labels: np.ndarray, ctx: mx.Context) -> float:
    metric = mx.metric.Accuracy()
    metric.update([nd.array(labels)], [net(nd.array(images, ctx))])
    return float(metric.get()[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gpu", action="store_true", help="train on the first GPU")
    parser.add_argument("--explain", action="store_true", help="list each kernel's operators")
    parser.add_argument("--save", metavar="FILE", help="write the trained parameters there")
    curves.add_option(parser)
    options = parser.parse_args()
    ctx = mx.gpu(0) if options.gpu else mx.cpu()
    mx.random.seed(options.seed)
    np.random.seed(options.seed)

    digits = load_digits()
    images = (digits.images[:, None] / 16).astype("float32")
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.25, random_state=0, stratify=digits.target
    )
    dataset = gluon.data.ArrayDataset(train_images, train_labels)
    batches = gluon.data.DataLoader(dataset, batch_size=32, shuffle=True, last_batch="rollover")

    net, loss = build_network(), gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize(mx.init.Xavier(), ctx)
    net.hybridize()
    loss.hybridize()
    schedule = mx.lr_scheduler.CosineScheduler(max(1, options.epochs * len(batches)))
    settings = {"learning_rate": 0.005, "lr_scheduler": schedule}
    trainer = gluon.Trainer(net.collect_params(), "adam", settings)

    progress, history = trange(options.epochs, desc="training", unit="epoch"), []
    for _ in progress:
        mean_loss = mx.metric.Loss()
        for x, y in batches:
            x, y = x.as_in_context(ctx), y.as_in_context(ctx)
            with autograd.record():
                losses = loss(net(x), y)
            losses.backward()
            trainer.step(len(x))
            mean_loss.update(None, [losses])
        history.append(mean_loss.get()[1])
        progress.set_postfix(loss=f"{history[-1]:.4f}")

    with autograd.record():
        report = mx.explain(net, nd.array(train_images[:32], ctx))
    print(report if options.explain else report.summary())
    score = accuracy(net, test_images, test_labels, ctx)
    print(f"accuracy on {len(test_labels)} held-out images: {score:.1%}")
    if options.save:
        net.save_parameters(options.save)
    if options.curves:
        curves.draw(options.curves, history, "Digits", "epoch")


if __name__ == "__main__":
    main()
