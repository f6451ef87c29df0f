"""What an earlier release pickled."""

import pickle
from pathlib import Path

import numpy as np

from minigluon import autograd, cpu, nd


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


def test_arrays_blocks_and_symbols_open_whole():
    stored = pickle.loads(Path(__file__).with_name("objects_1801422.pickle").read_bytes())
    x = nd.arange(6).reshape(2, 3)
    for name in ("array", "half", "bfloat16", "csr", "row_sparse", "np"):
        assert stored[name].asnumpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    assert stored["csr"].stype == "csr" and stored["half"].dtype == np.float16
    for name, data in (("block", x), ("lstm", x[:, None]), ("symbol_block", x)):
        np.testing.assert_allclose(stored[name](data).asnumpy(), stored[f"{name}_result"], 1e-5)
    assert stored["symbol"].infer_shape(data=(5, 3))[1] == [(5, 2)]
    assert stored["context"] == cpu(1) and stored["metric"].get() == ("accuracy", 0.5)
    assert len(stored["dataset"]) == 2


def test_a_bert_gives_its_scores():
    net, inputs, scores = pickle.loads(Path(__file__).with_name("bert_1801422.pickle").read_bytes())
    np.testing.assert_allclose(net(*inputs).asnumpy(), scores.asnumpy(), 1e-5)
    fresh = type(net)(type(net.encoder)(net.encoder.config, prefix="bert_"), prefix="net_")
    assert list(fresh.params_by_path()) == list(net.params_by_path())
    assert list(fresh.collect_params()) == list(net.collect_params())
