"""The differences that are meant. The words of each reason stand in docs/mxnet.md.

For a topic that has its own list, they stand on the page that it links to.
"""

from __future__ import annotations

import re

# Each reason, with a pattern for the start of its differences as they are printed.
KNOWN = {
    # MXNet is silently wrong.
    "Gradients of SELU": r"(nd.LeakyReLU.*'selu'|gluon.nn.SELU).* gradient",
    'average pooling with convention "full"': (
        r"(nd.Pooling(?=.*'avg').*'full'|gluon.nn.AvgPool.*ceil_mode=True).* gradient"
    ),
    "`gather_nd` at negative indices": r"nd.gather_nd.* gradient",
    "`BatchNorm(scale=False)`": r"nd.\S*BatchNorm.* input afterwards 1: .* \[[1. ]+\] in MXNet",
    "`Dropout(p=1)`": r"nd.Dropout.*p=1\b.*nan",
    "`SDMLLoss(weight=...)`": r"gluon.loss.SDMLLoss.*weight=",
    "Gradient of tied maxima and minima": r"nd.(max|min)(_axis)?\(.* gradient",
    "CTC labels that no path can spell": r"(nd.CTCLoss|gluon.loss.CTCLoss).* result.*inf.* here",
    "`mean` of 8-bit integers": r"nd.mean\(u?int8",
    "`SoftmaxActivation` on more than two axes": r"nd.SoftmaxActivation\(\w+\[\d, \d, .* gradient",
    "`BatchNormReLU` in prediction mode": (
        r"(gluon.nn.BatchNormReLU.*training=False|nd.contrib.BatchNormWithReLU(?!.*training))"
        r".* gradient"
    ),
    "`SoftmaxOutput` with `out_grad`": (
        r"nd.Softmax(Output)?\(.*(out_grad=True|multi_output=True.*smooth|smooth.*multi_output=True)"
        r".* gradient"
    ),
    "`SequenceLast` at a length out of range": r"nd.SequenceLast\(\w+\[3, 4\], int32",
    "`CTCLoss` past a sequence's length": r"nd.CTCLoss.*use_data_lengths=True.* gradient",
    "`RNN` with `use_sequence_length`": r"nd.RNN.*use_sequence_length=True",
    "Dropout between recurrent layers": r"(nd.RNN.*\bp=|gluon.rnn.\w+\(.*dropout=)0\.\d.* parts",
    "`isinf` and `isfinite` of integers": r"nd.contrib.is(inf|finite)\(u?int",
    '`PearsonCorrelation(average="micro").get_global()`': r"metric.Pearson.*micro.* global",
    "`MAE`, `MSE`, `RMSE` and a `CustomMetric`": r"metric.(MAE|R?MSE|CustomMetric)\(.* result [23]",
    "`RNN`'s `lstm_state_clip_min`": r"(nd.RNN.*lstm_state_clip|gluon.rnn.LSTM.*state_clip_m)",
    "`LRN` with an even `nsize`": r"nd.LRN.*nsize=[2468]",
    "`SpatialTransformer` to a size of 1": (
        r"nd.(SpatialTransformer|GridGenerator).*(\(1, \d|\d, 1)\).*nan"
    ),
    "`MultiBoxDetection(background_id=...)`": r"nd.contrib.MultiBoxDetection.*background_id=(?!0)",
    "`image.flip_left_right` at an odd width": r"nd.image.flip_left_right\(\w+\[(\d, )+3, 3\]",
    "`image.random_color_jitter` with all at 0": (
        r"nd.image.random_color_jitter.*=0, contrast=0, saturation=0, hue=0\)"
    ),
    "Gradients of `nd.image`'s flips and random changes": r"nd.image.(flip|random)_.* gradient",
    "`unravel_index` of several axes": r"nd.unravel_index\(\w+\[\d, ",
    "`mp_lamb_update_phase2`": r"nd.mp_lamb_update_phase2.* input afterwards 4",
    "`adamw_update`'s gradient": r"nd.contrib.\w*adamw_update.* input afterwards 1:",
    "A region whose image is negative": (
        r"nd.contrib.\w*ROI(Align|Pooling)\(.* \['samples 0'\] in MXNet"
    ),
    "Gradient of `box_nms` between box formats": r"nd.contrib.box_nms.*_format='center'.* gradient",
    "`BilinearResize2D` to size 1": r"nd.contrib.BilinearResize2D(?=.*=1\b).*align_corners=False",
    "`bipartite_matching(topk=k)`": r"nd.contrib.bipartite_matching.*topk=[1-9]",
    "`minimum_negative_samples`": r"nd.contrib.MultiBoxTarget.*minimum_negative_samples=[1-9]",
    "rows past `nms_topk`": r"nd.contrib.MultiBoxDetection.*nms_topk=[1-9].* result",
    "`arange` in float16 or an integer dtype": r"nd.arange\(.*\d\.\d.*dtype='(float16|u?int)",
    "Grey comes from blue alone": r"nd.image.random_saturation.* result",
    "`Ftrl(learning_rate=...)` with a scheduler": (
        r"optimizer.Ftrl\((?=.*learning_rate).*lr_scheduler"
    ),
    "`Nadam` on several weights": r"optimizer.Nadam",
    "`LBSGD` with a scheduler": r"optimizer.LBSGD.*lr_scheduler",
    # The rest is a choice.
    "come from another generator": r"nd.Dropout.*axes=.*(parts|result)",
    "`contrib.allclose`": r"nd.contrib.allclose.* shape \(1,\) here",
    "or in `index_copy`": r"nd.contrib.index_copy.* gradient 2",
    "`sign(NaN)` is NaN": r"nd.sign\(.*\[nan\] here",
    "NaN sorts last": r"nd.(arg)?sort\(float.*edge values",
    "A max-pooling window wholly in": r"(nd.Pooling|gluon.nn.MaxPool).*-inf\] here",
    "An averaging one gives 0": r"(nd.Pooling|gluon.nn.AvgPool).*nan\] in MXNet",
    "`amp_cast` to an integer truncates": r"nd.amp_cast.*dtype='int",
    "Comparing a `bool` array with a number gives `bool`": r"nd.\w+\(.*dtype bool here, int64 in",
    "`multinomial` normalises its rows": r"nd.random.multinomial\(float32\[2\]",
    "an overwritten duplicate in `scatter_nd`": r"nd.scatter_nd.* gradient",
    "`output_mean_var` do": r"nd.\S+Norm\w*\(.*output_mean_var=True.* gradient",
    "The third output of `SyncBatchNorm`": (
        r"nd.contrib.SyncBatchNorm.*mean_var=True.* (result 2: \d|parts)"
    ),
    "`rrelu` has one output": r"nd.LeakyReLU.*'rrelu'.* parts",
    "`power` and `broadcast_like` take MXNet's keywords too": (
        r"nd.(power|NDArray.broadcast_like)\(\) signature: takes no (base|exp|other)"
    ),
    "The DLPack functions name their array otherwise": (
        r"nd.\w+_dlpack\w*\(\) signature: takes no (data|dlpack)"
    ),
    "`arange_like` takes `ctx` by name only": r"nd.contrib.arange_like\(\) signature: .* ctx in",
    # What is absent, or cannot be compared.
    "Quantization, the graph operators of DGL, and a block's `optimize_for`": (
        r"nd.contrib.(\w*quantize|calibrate_|dgl_|edge_id|.* no m.._calib)|\S+optimize_for"
    ),
    "MXNet's own plumbing": (
        r"(nd.(NDArray|NDArray.handle|from_numpy|get_\w+|indexing_key\w+|imdecode)"
        r"|nd.contrib.backward_\w+|test_utils.get_im2rec_path)"
        r"\(\) signature: (is missing|takes no (handle|writable|array_cls))"
    ),
    "MXNet runs only on a GPU, on sparse arrays, or with state from elsewhere": (
        r"(nd.(contrib.(count_sketch|i?fft|getnnz|group_adagrad_update)|Custom"
        r"|sparse.(retain|adagrad_update)|IdentityAttachKLSparseReg)"
        r"|gluon.contrib.nn.SparseEmbedding)\(.* never compared"
    ),
}


def reason_for(difference: object) -> str | None:
    text = str(difference)
    return next((reason for reason, pattern in KNOWN.items() if re.match(pattern, text)), None)
