# Written by tools/write_stubs from the operator table. Do not edit.
# mypy: ignore-errors
# ruff: noqa
# fmt: off

from typing import Any, Union

from minigluon.ndarray.hints.result import Result as _Array

def AdaptiveAvgPooling2D(data, output_size=(), *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Average (batch, channels, height, width) down to `output_size`: one number or two.'
def BatchNormWithReLU(data, gamma, beta, moving_mean, moving_var, eps=0.001, momentum=0.9, fix_gamma=True, use_global_stats=False, output_mean_var=False, axis=1, cudnn_off=False, *, ctx=None, out=None, name=None): 'Do `BatchNorm`, then relu.'
def BilinearResize2D(data, like=None, height=1, width=1, scale_height=None, scale_width=None, mode='size', align_corners=True, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Resize (batch, channels, height, width) by linear interpolation on both axes.'
def CTCLoss(data, label, data_lengths=None, label_lengths=None, use_data_lengths=False, use_label_lengths=False, blank_label='first', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return, for each sample, -log of the probability of all paths that spell its labels.'
def DeformableConvolution(data, offset, weight, bias=None, kernel=(), stride=(), dilate=(), pad=(), num_filter=None, num_group=1, num_deformable_group=1, workspace=1024, no_bias=False, layout=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Do a 2-D `Convolution` in which `offset` moves each tap at each position.'
def DeformablePSROIPooling(data, rois, trans=None, *, spatial_scale, output_dim, group_size, pooled_size, part_size=0, sample_per_part=1, trans_std=0, no_trans=False, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'As `PSROIPooling`, with bins that are moved, and `sample_per_part` squared samples in each.'
def ModulatedDeformableConvolution(data, offset, mask, weight, bias=None, kernel=(), stride=(), dilate=(), pad=(), num_filter=None, num_group=1, num_deformable_group=1, workspace=1024, no_bias=False, im2col_step=64, layout=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: "As `DeformableConvolution`, with each tap scaled by `mask`, of half the offset's channels."
def MultiBoxDetection(cls_prob, loc_pred, anchor, clip=True, threshold=0.01, background_id=0, nms_threshold=0.5, force_suppress=False, variances=(0.1, 0.1, 0.2, 0.2), nms_topk=-1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return rows (batch, n, 6) of class, score and box, from the best score down.'
def MultiBoxPrior(data, sizes=(1,), ratios=(1,), clip=False, steps=(-1, -1), offsets=(0.5, 0.5), *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return anchors (1, n, 4) for the pixels of (batch, channels, height, width).'
def MultiBoxTarget(anchor, label, cls_pred, overlap_threshold=0.5, ignore_label=-1, negative_mining_ratio=-1, negative_mining_thresh=0.5, minimum_negative_samples=0, variances=(0.1, 0.1, 0.2, 0.2), *, ctx=None, out=None, name=None): 'Return box targets (batch, n * 4), their mask, and class targets (batch, n).'
def MultiProposal(cls_prob, bbox_pred, im_info, rpn_pre_nms_top_n=6000, rpn_post_nms_top_n=300, threshold=0.7, rpn_min_size=16, scales=(4, 8, 16, 32), ratios=(0.5, 1, 2), feature_stride=16, output_score=False, iou_loss=False, *, ctx=None, out=None, name=None): 'Return `rpn_post_nms_top_n` rows (image, *box) for each image, and maybe their scores.'
def PSROIPooling(data, rois, spatial_scale, output_dim, pooled_size, group_size=0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Average whole pixels in each bin, as R-FCN does.'
def Proposal(cls_prob, bbox_pred, im_info, rpn_pre_nms_top_n=6000, rpn_post_nms_top_n=300, threshold=0.7, rpn_min_size=16, scales=(4, 8, 16, 32), ratios=(0.5, 1, 2), feature_stride=16, output_score=False, iou_loss=False, *, ctx=None, out=None, name=None): 'Return `rpn_post_nms_top_n` rows (image, *box) for each image, and maybe their scores.'
def ROIAlign(data, rois, pooled_size, spatial_scale, sample_ratio=-1, position_sensitive=False, aligned=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Average `sample_ratio` squared interpolated samples in each bin of each region.'
def RROIAlign(data, rois, pooled_size, spatial_scale, sampling_ratio=-1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'As `ROIAlign`, for turned regions: (image, centre x, centre y, width, height, degrees).'
def SparseEmbedding(data, weight, input_dim, output_dim, dtype='float32', sparse_grad=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Replace each index in `data` by its row of `weight`. One outside the table is an error.'
def SyncBatchNorm(data, gamma, beta, moving_mean, moving_var, eps=0.001, momentum=0.9, fix_gamma=True, use_global_stats=False, output_mean_var=False, ndev=1, key='', *, ctx=None, out=None, name=None): "Do `BatchNorm` on axis 1, with the batch's statistics from all ranks of a joined job."
def allclose(a, b, rtol=1e-05, atol=1e-08, equal_nan=True, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return a uint8 1 if `|a - b| <= atol + rtol * |b|` everywhere, and otherwise 0.'
def arange_like(data, start=0, step=1, repeat=1, axis=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Count as `arange` does, in the dtype of `data`, to fill its shape or the size of `axis`.'
def bipartite_matching(data, is_ascend=False, *, threshold, topk=-1, ctx=None, out=None, name=None): 'Match the rows and columns of the scores (..., n, m) greedily, from the highest score down.'
def box_decode(data, anchors, std0=1, std1=1, std2=1, std3=1, clip=-1, format='center', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Turn the codes (batch, n, 4) into corner boxes, against `anchors` (1, n, 4) in `format`.'
def box_encode(samples, matches, anchors, refs, means, stds, *, ctx=None, out=None, name=None): 'Return regression targets and their mask, for corner `anchors` (batch, n, 4).'
def box_iou(lhs, rhs, format='corner', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return intersection over union for each pair: (*a, 4) and (*b, 4) give (*a, *b).'
def box_nms(data, overlap_thresh=0.5, valid_thresh=0, topk=-1, coord_start=2, score_index=1, id_index=-1, background_id=-1, force_suppress=False, in_format='corner', out_format='corner', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Sort the rows of (..., boxes, fields) by score, and drop those that overlap a better one.'
def box_non_maximum_suppression(data, overlap_thresh=0.5, valid_thresh=0, topk=-1, coord_start=2, score_index=1, id_index=-1, background_id=-1, force_suppress=False, in_format='corner', out_format='corner', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Sort the rows of (..., boxes, fields) by score, and drop those that overlap a better one.'
def count_sketch(data, h, s, out_dim, processing_batch_size=32, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Add `s[i] * data[..., i]` into place `h[i]` of a last axis of `out_dim` zeros.'
def ctc_loss(data, label, data_lengths=None, label_lengths=None, use_data_lengths=False, use_label_lengths=False, blank_label='first', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return, for each sample, -log of the probability of all paths that spell its labels.'
def div_sqrt_dim(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: "Divide by the square root of the last axis's size, as attention does."
def fft(data, compute_size=128, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the spectrum of real `data`: (..., n) becomes (..., 2 * n).'
def getnnz(data, axis=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: "Count the stored values of a CSR matrix, or a dense one's nonzeros: all, or along `axis`."
def gradientmultiplier(data, scalar=1, is_int=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `data`, and multiply its gradient by `scalar`. `is_int` only describes that number.'
def group_adagrad_update(weight, grad, history, lr, rescale_grad=1, clip_gradient=-1, epsilon=1e-05, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Make one step of `optimizer.contrib.GroupAdaGrad`. `history` has one number for each row.'
def hawkesll(lda, alpha, beta, state, lags, marks, valid_length, max_time, *, ctx=None, out=None, name=None): "Return each sequence's log-likelihood up to `max_time`, and its `state` at that time."
def ifft(data, compute_size=128, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the real part of the inverse transform, unscaled: `ifft(fft(x))` is `n * x`.'
def index_array(data, axes=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: "Return each element's int64 index along `axes`, or along all, on a new last axis."
def index_copy(old_tensor, index_vector, new_tensor, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `old_tensor` with its rows at `index_vector` replaced by those of `new_tensor`.'
def interleaved_matmul_encdec_qk(queries, keys_values, heads, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `query @ key.T / sqrt(width)` for each head, as (batch * heads, queries, keys).'
def interleaved_matmul_encdec_valatt(keys_values, attention, heads, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `attention @ value` for each head, as (queries, batch, heads * width).'
def interleaved_matmul_selfatt_qk(queries_keys_values, heads, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `query @ key.T / sqrt(width)` for each head, as (batch * heads, time, time).'
def interleaved_matmul_selfatt_valatt(queries_keys_values, attention, heads, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `attention @ value` for each head, as (time, batch, heads * width).'
def isfinite(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return 1 where an element is finite and 0 elsewhere, in the dtype of `data`.'
def isinf(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return 1 where an element is infinite and 0 elsewhere, in the dtype of `data`.'
def isnan(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return 1 where an element is NaN and 0 elsewhere, in the dtype of `data`.'
def quadratic(data, a=0, b=0, c=0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `a * data**2 + b * data + c`.'
def round_ste(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `round(data)`, and let the gradient pass straight through.'
def sign_ste(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `sign(data)`, and let the gradient pass straight through.'
