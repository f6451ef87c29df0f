"""`Module` and its kin, against softmax regression in NumPy."""

import logging

import numpy as np
import pytest

import minigluon as mx
from minigluon import cpu, nd, sym
from minigluon.base import MXNetError
from minigluon.contrib import amp
from minigluon.io import DataBatch, DataDesc, NDArrayIter
from minigluon.support import config

pytestmark = pytest.mark.usefixtures("on_reference")

X = np.random.RandomState(0).normal(size=(12, 3)).astype("float32")
Y = (X[:, 0] > 0).astype("float32")
RATES = {"learning_rate": 0.5, "wd": 0.1}


def scores(data=None, **weight):
    data = sym.var("data") if data is None else data
    return sym.FullyConnected(data, sym.var("fc_weight", **weight), num_hidden=2, name="fc")


def classifier(data=None, **weight):
    return sym.SoftmaxOutput(scores(data, **weight), name="softmax")


def start():
    return {"fc_weight": nd.arange(6).reshape(2, 3) / 10, "fc_bias": nd.array([0.5, 0])}


def probabilities(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def trained_by_hand(lr_mult=1):
    weight, bias = (array.asnumpy() for array in start().values())
    for rows in np.split(np.arange(12), 3):
        error = (probabilities(X[rows] @ weight.T + bias) - np.eye(2)[Y[rows].astype(int)]) / 4
        weight = weight - 0.5 * lr_mult * (error.T @ X[rows] + 0.1 * weight)
        bias = bias - 0.5 * error.sum(axis=0)
    return {"fc_weight": weight, "fc_bias": bias}


def check_params(got, want):
    assert got.keys() == want.keys()
    for name, array in want.items():
        np.testing.assert_allclose(got[name].asnumpy(), np.asarray(array), atol=1e-5)


def fitted(module, **options):
    options = {"num_epoch": 1, "optimizer_params": RATES, "arg_params": start(), **options}
    module.fit(NDArrayIter(X, Y, 4), **options)
    return module


def test_compiled_kernels_train_alike():
    with config.override(backend="native"):
        module = fitted(mx.mod.Module(classifier()), monitor=mx.mon.Monitor(1))
    check_params(module.get_params()[0], trained_by_hand())


@pytest.mark.parametrize("loads", [[1], [1, 1], [1, 3]])
def test_any_number_of_contexts_trains_alike(loads):
    contexts = [cpu(i) for i in range(len(loads))]
    module = fitted(mx.mod.Module(classifier(lr_mult=2), context=contexts, work_load_list=loads))
    want = trained_by_hand(lr_mult=2)
    check_params(module.get_params()[0], want)
    predicted = module.predict(NDArrayIter(X, None, 5)).asnumpy()
    assert np.allclose(
        predicted, probabilities(X @ want["fc_weight"].T + want["fc_bias"]), atol=1e-5
    )


def test_fixed_parameters_stay_and_inputs_get_gradients():
    module = mx.mod.Module(
        scores(), label_names=None, fixed_param_names=["fc_weight"], context=[cpu(0), cpu(1)]
    )
    module.bind([("data", (4, 3))], inputs_need_grad=True)
    module.set_params(start(), {})
    module.init_optimizer(optimizer_params={"learning_rate": 1})
    module.forward(DataBatch([nd.ones((4, 3))]))
    module.backward(nd.ones((4, 2)))
    module.update()
    check_params(module.get_params()[0], start() | {"fc_bias": [-0.5, -1]})
    assert np.allclose(module.get_input_grads()[0].asnumpy(), [[0.3, 0.5, 0.7]] * 4)


def test_time_major_batches_are_cut_on_their_batch_axis_and_states_last():
    total = sym.sum(sym.var("data"), axis=0) + sym.var("state")
    module = mx.mod.Module(total, label_names=None, state_names=["state"], context=[cpu(0), cpu(1)])
    module.bind([DataDesc("data", (3, 2), layout="TN")], for_training=False)
    module.init_params()
    module.set_states(value=1)
    for _ in range(2):
        module.forward(DataBatch([nd.array([[1, 2]] * 3)]))
        module.set_states(module.get_outputs(merge_multi_context=False))
    assert module.get_states()[0].asnumpy().tolist() == [7, 13]


@pytest.mark.parametrize("name, settings", [("sgd", {"momentum": 0.9}), ("adam", {})])
def test_training_goes_on_from_a_checkpoint(name, settings, tmp_path):
    schedule = {"lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5)}
    options = {"optimizer": name, "optimizer_params": RATES | settings | schedule}
    whole, prefix = mx.mod.Module(classifier()), tmp_path / "net"
    saving = mx.callback.module_checkpoint(whole, prefix, save_optimizer_states=True)
    fitted(whole, num_epoch=2, epoch_end_callback=saving, **options)
    resumed = mx.mod.Module.load(prefix, 1, load_optimizer_states=True)
    with pytest.warns(UserWarning, match="force_init"):
        fitted(resumed, begin_epoch=1, num_epoch=2, **options)
    check_params(resumed.get_params()[0], whole.get_params()[0])
    check_params(mx.model.load_checkpoint(prefix, 2)[1], whole.get_params()[0])


def test_a_label_left_out_of_label_names_follows_the_batch():
    module = mx.mod.Module(classifier(), label_names=None)
    module.bind([("data", (1, 3))], for_training=False)
    module.set_params(start(), {}, allow_missing=True)
    assert module.predict(X).shape == (12, 2)


def test_parameters_are_checked_before_any_is_set():
    module = fitted(mx.mod.Module(classifier()))
    with pytest.raises(MXNetError, match="no array for fc_bias"):
        module.set_params({"fc_weight": nd.ones((2, 3))}, {})
    with pytest.raises(MXNetError, match=r"fc_bias must be an array of shape \(2,\)"):
        module.set_params(start() | {"fc_bias": nd.ones(3)}, {})
    with pytest.raises(ValueError, match="allow_extra"):
        module.set_params({"typo": nd.ones(1)}, {}, allow_missing=True)
    module.bind([("data", (2, 3))], force_rebind=True)
    module._params_dirty = True
    check_params(module.get_params()[0], trained_by_hand())


def test_calls_out_of_order_name_the_missing_one():
    module = mx.mod.Module(classifier())
    with pytest.raises(MXNetError, match=r"Call bind\(\)"):
        module.init_params()
    module.bind([("data", (2, 3))])
    with pytest.raises(AssertionError, match=r"Call init_params\(\)"):
        module.forward(DataBatch([nd.ones((2, 3))]))
    with pytest.raises(ValueError, match="data_names has 'image'"):
        mx.mod.Module(classifier(), ["image"])


def test_fit_reports_to_its_callbacks(caplog):
    callbacks = [
        mx.callback.Speedometer(4, 2),
        mx.callback.log_train_metric(2),
        mx.callback.ProgressBar(4, 4),
    ]
    with caplog.at_level(logging.INFO):
        module = fitted(
            mx.mod.Module(classifier()),
            eval_data=NDArrayIter(X, Y, 6),
            batch_end_callback=callbacks,
            monitor=mx.mon.Monitor(3, pattern="fc_output"),
        )
    accuracy = (module.predict(X).asnumpy().argmax(axis=1) == Y).mean()
    for text in ("Batch [0-2]\tSpeed", "Batch[0] Train-accuracy", "[==--] 50%", "fc_output"):
        assert text in caplog.text
    assert f"Epoch[0] Validation-accuracy={accuracy:f}" in caplog.text


def bucket(key):
    return (
        classifier(sym.var("data").reshape((0, key, 3)).mean(axis=1)),
        ["data"],
        ["softmax_label"],
    )


def test_buckets_share_parameters_and_survive_a_checkpoint(tmp_path):
    module = mx.mod.BucketingModule(bucket, 3)
    module.bind([("data", (4, 9))], [("softmax_label", (4,))])
    module.set_params(start(), {})
    module.init_optimizer(optimizer_params=RATES)
    for key, rows in zip((2, 3, 1), np.split(np.arange(12), 3)):
        batch = DataBatch([nd.array(np.tile(X[rows], key))], [nd.array(Y[rows])], bucket_key=key)
        module.forward_backward(batch)
        module.update()
    check_params(module.get_params()[0], trained_by_hand())
    module.save_checkpoint(tmp_path / "net", 0)
    module.forward(batch, is_train=False)
    loaded = mx.mod.BucketingModule.load(tmp_path / "net", 0, bucket, 3)
    for other in (loaded, amp.convert_bucketing_module(module)):
        other.bind([("data", (4, 9))], for_training=False)
        other.forward(batch)
        assert np.allclose(other.get_outputs()[0], module.get_outputs()[0], atol=2e-3)


def test_a_bucket_may_not_have_parameters_of_its_own():
    def generate(key):
        return sym.FullyConnected(sym.var("data"), num_hidden=1, name=f"fc{key}"), ["data"], None

    module = mx.mod.BucketingModule(generate, 1)
    module.bind([("data", (1, 1))])
    with pytest.raises(MXNetError, match="fc2_bias, which the default bucket lacks"):
        module.switch_bucket(2, [("data", (1, 1))])


def test_a_chain_with_a_loss_in_python_trains_alike():
    def gradient(logits, labels):
        return probabilities(logits.asnumpy()) - np.eye(2)[labels.asnumpy().astype(int)]

    chain = mx.mod.SequentialModule().add(mx.mod.Module(scores(), label_names=None))
    chain.add(mx.mod.Module(sym.identity(sym.var("x")), ["x"], None), auto_wiring=True)
    chain.add(mx.mod.PythonLossModule(grad_func=gradient), take_labels=True, auto_wiring=True)
    check_params(fitted(chain).get_params()[0], trained_by_hand())


@pytest.mark.parametrize("epochs", [{"num_epoch": 1}, {"num_epoch": 3, "epoch_size": 1}])
def test_feed_forward_trains_alike(epochs, tmp_path):
    batches = NDArrayIter(X, Y, 4)
    model = mx.model.FeedForward.create(
        classifier(), batches, arg_params=start(), **epochs, **RATES
    )
    check_params(model.arg_params, trained_by_hand())
    model.save(tmp_path / "net")
    loaded = mx.model.FeedForward.load(tmp_path / "net", epochs["num_epoch"], numpy_batch_size=5)
    assert loaded.score(batches) == (loaded.predict(X).argmax(axis=1) == Y).mean()


def test_a_sparse_embedding_updates_only_the_rows_that_it_read():
    table = sym.Embedding(sym.var("data"), input_dim=3, output_dim=1, sparse_grad=True, name="e")
    module = mx.mod.Module(sym.MakeLoss(table), label_names=None)
    module.bind([("data", (1,))])
    module.init_params(mx.init.One())
    module.init_optimizer(optimizer_params={"learning_rate": 0.5, "wd": 1})
    module.forward_backward(DataBatch([nd.array([1])]))
    module.update()
    check_params(module.get_params()[0], {"e_weight": [[1], [0], [1]]})


def test_gradients_can_be_compressed():
    compression = {"type": "2bit", "threshold": 0.5}
    loss = sym.MakeLoss(sym.broadcast_mul(sym.var("data"), sym.var("w_weight", shape=(1,))))
    module = mx.mod.Module(
        loss, label_names=None, context=[cpu(0), cpu(1)], compression_params=compression
    )
    module.bind([("data", (2,))])
    module.init_params(mx.init.Zero())
    module.init_optimizer("device", optimizer_params={"learning_rate": 2})
    module.forward_backward(DataBatch([nd.array([3, 0.1])]))
    module.update()
    check_params(module.get_params()[0], {"w_weight": [-0.5]})


def test_a_store_of_ones_own_sums_the_gradients():
    module = mx.mod.Module(classifier(), context=[cpu(0), cpu(1)])
    check_params(fitted(module, kvstore=mx.kv.create()).get_params()[0], trained_by_hand())
    with pytest.raises(MXNetError, match="nowhere"):
        module.init_optimizer("nowhere", force_init=True)


def with_state(length):
    return sym.sum(sym.var("data"), axis=1) + sym.var("state"), ["data"], None


@pytest.mark.parametrize("bucketing", [False, True])
def test_states_carry_over_to_other_shapes_and_buckets(bucketing):
    if bucketing:
        module = mx.mod.BucketingModule(with_state, 3, state_names=["state"])
    else:
        module = mx.mod.Module(*with_state(3), state_names=["state"])
    module.bind([("data", (2, 3))])
    module.init_params()
    module.set_states([nd.array([10, 20])])
    for rows, length, want in [(2, 2, [12, 22]), (2, 3, [15, 25]), (1, 2, [17]), (2, 3, [20, 28])]:
        module.forward(DataBatch([nd.ones((rows, length))], bucket_key=length))
        assert module.get_outputs()[0].asnumpy().tolist() == want
        module.set_states(module.get_outputs())
    with pytest.raises(MXNetError, match=r"got nothing for \['state'\]"):
        module.set_states([])
    assert module.get_states()[0].asnumpy().tolist() == want
    with pytest.raises(MXNetError, match="state needs a part for each of the 1 contexts, got 2"):
        module.set_states([[nd.ones(2), nd.ones(2)]])


def test_statistics_that_the_default_bucket_lacks_are_initialized_shared_and_saved(tmp_path):
    def graph(key):
        data = sym.var("data")
        return (
            sym.BatchNorm(
                data, *map(sym.var, ["bn_gamma", "bn_beta"]), name=f"bn{key % 2}", momentum=0.5
            ),
            ["data"],
            None,
        )

    def run(module, key, is_train):
        module.forward(DataBatch([nd.array([[2], [6]])], bucket_key=key), is_train)
        return module.get_outputs()[0].asnumpy().tolist()

    module = mx.mod.BucketingModule(graph, 1)
    module.bind([("data", (2, 1))])
    module.init_params()
    run(module, 2, True), run(module, 4, True)
    states = module.get_params()[1]
    assert [states[f"bn0_moving_{x}"].asscalar() for x in ("mean", "var")] == [3, 3.25]
    module.save_checkpoint(tmp_path / "net", 1)
    loaded = mx.mod.BucketingModule.load(tmp_path / "net", 1, graph, 1)
    loaded.bind([("data", (2, 1))])
    assert run(loaded, 2, False) == run(module, 2, False)
    loaded.set_params(module.get_params()[0], states | {"bn0_moving_mean": nd.array([2])})
    assert run(loaded, 2, False)[0] == [0]


def test_a_finished_optimizer_refuses_options_that_it_does_not_have():
    made = mx.optimizer.SGD(rescale_grad=0.25, learning_rate=0.5)
    with pytest.raises(MXNetError, match=r"\['wd'\] in optimizer_params"):
        mx.mod.Module(classifier()).fit(
            NDArrayIter(X, Y, 4), optimizer=made, optimizer_params=RATES, num_epoch=1
        )


def test_labels_under_another_name_are_refused_for_training():
    with pytest.warns(match="label_names"), pytest.raises(MXNetError, match="labels are named"):
        mx.mod.Module(classifier()).fit(NDArrayIter(X, Y, 4, label_name="y"), num_epoch=1)


def test_a_module_does_not_run_on_what_its_checkpoint_lacks(tmp_path):
    net = sym.SoftmaxOutput(scores(), sym.var("target"))
    mx.model.save_checkpoint(tmp_path / "net", 1, net, {"fc_bias": start()["fc_bias"]}, {})
    module = mx.mod.Module.load(tmp_path / "net", 1, label_names=None)
    module.bind([("data", X.shape)], for_training=False)
    with pytest.raises(MXNetError, match=r"nothing was loaded for \['fc_weight'\]"):
        module.predict(X)
    module.set_params(start(), {}, allow_missing=True)
    weight, bias = (array.asnumpy() for array in start().values())
    np.testing.assert_allclose(module.predict(X), probabilities(X @ weight.T + bias), atol=1e-6)


@pytest.mark.parametrize("size, contexts", [(5, 1), (8, 2), (10, 2)])
def test_a_score_leaves_out_the_padding(size, contexts):
    module = mx.mod.Module(classifier(), context=[cpu(i) for i in range(contexts)])
    batches = NDArrayIter(X, Y, size)
    module.bind(batches.provide_data, batches.provide_label)
    module.set_params(start(), {})
    chances = module.predict(batches).asnumpy()[np.arange(12), Y.astype(int)]
    assert module.score(batches, "ce")[0][1] == pytest.approx(-np.log(chances).mean())


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("layout", ["NT", "TN"])
def test_padding_is_found_in_a_batch_of_sequences(layout, flat):
    net, values = sym.var("data") + sym.var("label") * 0, nd.array([[1, 2], [50, 50]])
    module = mx.mod.Module(net.reshape((-1, 1)) if flat else net, label_names=["label"])
    module.bind(*([DataDesc(name, (2, 2), layout=layout)] for name in ("data", "label")))
    module.init_params()
    values = values if layout == "NT" else values.T
    module.forward(DataBatch([values], [values], pad=1))
    module.update_metric(mean := mx.metric.Loss(), [values])
    assert mean.get()[1] == 1.5


def test_samples_that_roll_over_are_no_padding():
    module = mx.mod.Module(sym.var("data") + 0, label_names=None)
    batches = NDArrayIter(np.arange(3), None, 2, last_batch_handle="roll_over")
    module.bind(batches.provide_data, for_training=False)
    module.init_params()
    assert [module.predict(batches).asnumpy().tolist() for _ in "ab"] == [[0, 1], [2, 0, 1, 2]]


def test_feed_forward_predicts_from_given_parameters_and_names_missing_ones():
    batches = NDArrayIter(X, Y, 4)
    batches.default_bucket_key = 3
    weight, bias = (array.asnumpy() for array in start().values())
    got = mx.model.FeedForward(lambda key: classifier(), arg_params=start()).predict(batches)
    np.testing.assert_allclose(got, probabilities(X @ weight.T + bias), atol=1e-6)
    with pytest.raises(MXNetError, match=r"no array for \['fc_weight'\]"):
        mx.model.FeedForward(classifier(), arg_params={"fc_bias": nd.ones(2)}).predict(X)


@pytest.mark.parametrize("argument", ["eval_metric", "validation_metric"])
def test_fit_refuses_an_unknown_metric_before_the_module_changes(argument):
    module = mx.mod.Module(classifier())
    with pytest.raises(MXNetError, match="got 'acuracy'"):
        module.fit(NDArrayIter(X, Y, 4), num_epoch=1, **{argument: "acuracy"})
    assert not module.binded
