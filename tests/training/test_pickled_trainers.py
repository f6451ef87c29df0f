"""A block and its trainer that an earlier release pickled."""

import pickle
from pathlib import Path

import numpy as np

from minigluon import autograd, nd


def test_training_goes_on_as_it_did_in_that_release():
    sample = Path(__file__).with_name("trainer_1801422.pickle")  # After two steps of Adam.
    net, trainer = pickle.loads(sample.read_bytes())
    for _ in range(2):
        with autograd.record():
            loss = (net(nd.array([[1, 2]])) ** 2).sum()
        loss.backward()
        trainer.step(2)
    np.testing.assert_allclose(
        net.weight.data().asnumpy(), [[0.6039365530014038, 0.603936493396759]], 1e-6
    )
