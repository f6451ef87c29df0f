"""Train one network in several processes: mpiexec -n 2 python tutorials/several_processes.py

Every process, or rank, runs this whole file on its own part of each batch.
"""

import argparse

import curves
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import minigluon as mx
from minigluon import autograd, distributed, gluon, nd
from minigluon.gluon import nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64, help="over all ranks")
    parser.add_argument("--gpu", action="store_true", help="give each rank a GPU of its own")
    parser.add_argument("--save", metavar="FILE", help="write the trained parameters there")
    curves.add_option(parser)
    options = parser.parse_args()
    rank, ranks = distributed.rank(), distributed.size()
    ctx = mx.gpu(distributed.local_rank()) if options.gpu else mx.cpu()
    mx.random.seed(rank)  # Dropout should differ between ranks. The first weights are rank 0's.

    images, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(
        (images / 16).astype("float32"), labels, test_size=0.25, random_state=0, stratify=labels
    )
    if not ranks <= options.batch_size <= len(train_x):
        parser.error(f"--batch-size must be from {ranks} to {len(train_x)}")
    # The ranks get different samples, and equally many.
    dataset, sampler = (
        gluon.data.ArrayDataset(train_x, train_y),
        distributed.ShardSampler(len(train_x)),
    )
    batches = gluon.data.DataLoader(
        dataset, options.batch_size // ranks, sampler=sampler, last_batch="discard"
    )

    net, loss = nn.HybridSequential(), gluon.loss.SoftmaxCrossEntropyLoss()
    net.add(nn.Dense(64), gluon.contrib.nn.SyncBatchNorm(), nn.Activation("relu"))
    net.add(nn.Dropout(0.1), nn.Dense(10))
    net.initialize(mx.init.Xavier(), ctx)
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01}, "dist_sync")

    history = []
    progress = trange(options.epochs, desc=f"{ranks} ranks", unit="epoch", disable=rank > 0)
    for _ in progress:
        total = nd.zeros(1, ctx)
        for x, y in batches:
            with autograd.record():
                losses = loss(net(x.as_in_context(ctx)), y.as_in_context(ctx))
            losses.backward()
            trainer.step(len(x) * ranks)  # Gradients are summed over the ranks.
            total += losses.mean()
        # Every rank takes part in an exchange, even if only one shows its result.
        history.append(distributed.allreduce(total).asscalar() / len(batches))
        progress.set_postfix(loss=f"{history[-1]:.4f}")

    if rank == 0:  # Predicting needs no other rank.
        guesses = net(nd.array(test_x, ctx)).argmax(axis=1).asnumpy()
        print(f"accuracy on {len(test_y)} held-out images: {(guesses == test_y).mean():.1%}")
        if options.save:
            net.save_parameters(options.save)
        if options.curves:
            curves.draw(options.curves, history, f"Digits on {ranks} ranks", "epoch")


if __name__ == "__main__":
    main()
