# Written by tools/write_stubs from the operator table. Do not edit.
# mypy: ignore-errors
# ruff: noqa
# fmt: off

from typing import Any, Union

from minigluon.numpy.arrays import ndarray as _Array

def activation(data, act_type, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Apply the function `act_type` to each element.'
def arange_like(data, start=0, step=1, repeat=1, axis=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Count as `arange` does, in the dtype of `data`, to fill its shape or the size of `axis`.'
def attention(query, key, value, mask=None, bias=None, offset=None, causal=False, scale=None, dropout=0.0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `softmax(scale * query @ key.T + bias) @ value` for each head.'
def batch_dot(lhs, rhs, transpose_a=False, transpose_b=False, forward_stype=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Multiply the matrices in the last two axes: (*batch, m, k) by (*batch, k, n).'
def batch_flatten(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Merge all axes after the first into one.'
def batch_norm(data, gamma, beta, moving_mean, moving_var, eps=0.001, momentum=0.9, fix_gamma=True, use_global_stats=False, output_mean_var=False, axis=1, cudnn_off=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `(data - mean) / sqrt(variance + eps) * gamma + beta` for each channel on `axis`.'
def cast(data, dtype, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Convert to `dtype`. Floats go to integers toward zero.'
def constraint_check(x, msg='Constraint violated.', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: ''
def convolution(data, weight, bias=None, kernel=(), stride=(), dilate=(), pad=(), num_filter=None, num_group=1, workspace=1024, no_bias=False, cudnn_tune=None, cudnn_off=False, layout=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Correlate (batch, channels, *space) with `num_filter` filters, over 1 to 3 axes.'
def deconvolution(data, weight, bias=None, kernel=(), stride=(), dilate=(), pad=(), adj=(), target_shape=(), num_filter=None, num_group=1, workspace=512, no_bias=True, cudnn_tune=None, cudnn_off=False, layout=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Apply the transpose of `Convolution`: spread each element over a window of the result.'
def dropout(data, p=0.5, mode='training', axes=(), cudnn_off=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'In training, set each element to 0 with probability `p`, and divide the rest by `1 - p`.'
def embedding(data, weight, input_dim, output_dim, dtype='float32', sparse_grad=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Replace each index in `data` by its row of `weight`. One outside the table is an error.'
def erf(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the error function of each element. For integers, the result is truncated.'
def erfinv(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the inverse error function of each element. For integers, the result is truncated.'
def fully_connected(data, weight, bias=None, num_hidden=None, no_bias=False, flatten=True, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `data @ weight.T + bias`, for a `weight` of shape (num_hidden, inputs).'
def gamma(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the gamma function of each element. For integers, the result is truncated.'
def gammaln(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return log(abs(gamma(x))) of each element. For integers, the result is truncated.'
def gather_nd(data, indices, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `data[indices[0], indices[1], ...]`. Negative indices count from the end.'
def layer_norm(data, gamma, beta, axis=-1, eps=1e-05, output_mean_var=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `(data - mean) / sqrt(variance + eps) * gamma + beta`, all along `axis`.'
def leaky_relu(data, gamma=None, act_type='leaky', slope=0.25, lower_bound=0.125, upper_bound=0.334, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Apply a rectifier that lets some of the negative side through. There it gives:'
def linear(data, weight, bias=None, weight_scale=None, num_hidden=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `(data @ weight.T) * weight_scale + bias`, for a weight that may be stored narrowly.'
def log_softmax(data, axis=-1, temperature=None, dtype=None, use_length=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the logarithm of `softmax`, which stays finite where that rounds to 0.'
def logsumexp(data, axis=None, keepdims=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `log(sum(exp(data)))` over `axis`, by default over all axes, without overflow.'
def multibox_detection(cls_prob, loc_pred, anchor, clip=True, threshold=0.01, background_id=0, nms_threshold=0.5, force_suppress=False, variances=(0.1, 0.1, 0.2, 0.2), nms_topk=-1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return rows (batch, n, 6) of class, score and box, from the best score down.'
def multibox_prior(data, sizes=(1,), ratios=(1,), clip=False, steps=(-1, -1), offsets=(0.5, 0.5), *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return anchors (1, n, 4) for the pixels of (batch, channels, height, width).'
def multibox_target(anchor, label, cls_pred, overlap_threshold=0.5, ignore_label=-1, negative_mining_ratio=-1, negative_mining_thresh=0.5, minimum_negative_samples=0, variances=(0.1, 0.1, 0.2, 0.2), *, ctx=None, out=None, name=None): 'Return box targets (batch, n * 4), their mask, and class targets (batch, n).'
def one_hot(indices, depth, on_value=1, off_value=0, dtype='float32', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Add a last axis of size `depth`, with `on_value` at each index and `off_value` elsewhere.'
def pick(data, index, axis=-1, keepdims=False, mode='clip', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Pick one element along `axis` at each place on the other axes, whose shape `index` has.'
def pooling(data, kernel=(), pool_type='max', global_pool=False, cudnn_off=False, pooling_convention='valid', stride=(), pad=(), p_value=None, count_include_pad=None, layout=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Reduce each window of (batch, channels, *space), over 1 to 3 axes.'
def relu(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return max(x, 0) of each element.'
def reshape_like(lhs, rhs, lhs_begin=None, lhs_end=None, rhs_begin=None, rhs_end=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Give the axes `lhs_begin:lhs_end` of `lhs` the sizes of `rhs_begin:rhs_end` of `rhs`.'
def rms_norm(data, gamma, eps=1e-06, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `data / sqrt(mean(data**2) + eps) * gamma`, all along the last axis.'
def rnn(data, parameters, state, state_cell=None, sequence_length=None, state_size=None, num_layers=None, bidirectional=False, mode=None, p=0, state_outputs=False, projection_size=None, lstm_state_clip_min=None, lstm_state_clip_max=None, lstm_state_clip_nan=False, use_sequence_length=False, *, ctx=None, out=None, name=None): 'Run recurrent layers over `data`, of shape (time, batch, channels).'
def roi_pooling(data, rois, pooled_size, spatial_scale, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Take the maximum in each bin of each region, rounded to whole pixels. Empty bins give 0.'
def rotary_embedding(data, angles, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Turn each pair `(data[..., i], data[..., i + width / 2])` by `angles[..., i]`.'
def sequence_mask(data, sequence_length=None, use_sequence_length=False, value=0, axis=0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: "Replace the steps from each sample's length onward by `value`."
def shape_array(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the shape of `data`, as int64.'
def sigmoid(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return 1 / (1 + exp(-x)) of each element. For integers, the result is truncated.'
def slice(data, begin, end, step=(), *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Take `begin[i]:end[i]:step[i]` along each leading axis `i`, as Python slices do.'
def smooth_l1(data, scalar=1.0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `(scalar * x)**2 / 2` where `abs(x) < 1 / scalar**2`, and straight lines beyond.'
def softmax(data, length=None, axis=-1, temperature=None, dtype=None, use_length=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `exp(data / temperature)`, scaled to sum to 1 along `axis`.'
def topk(data, axis=-1, k=1, ret_typ='indices', is_ascend=False, dtype='float32', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Find the `k` largest elements along `axis`, in order, or with `is_ascend` the smallest.'
def update_slice(data, update, offset, axis=0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `data` with `update` in its place from `offset` on, along `axis`.'
