/* What each library routine finds in its call's args. library.py reads these definitions and fills
   the fields by name, so a field is an int64_t, an axis_at, or a struct from this file. */
#pragma once
#include <stdint.h>

typedef int64_t axis_at; /* Where in the args an axis lies, after the struct: see axis_of. */

typedef struct {
    axis_at batch, rows, columns;
} matrix_axes;

typedef struct {
    int64_t batch, m, n, k;
    int64_t swapped; /* Whether a is the second operand: c is then transposed through its axes. */
    int64_t packs_a;
    int64_t b_pitch; /* If not 0, so few rows use b that it is not worth packing. */
    int64_t turns;   /* Whether to transpose the product if `a` has a memo, which then is b's. */
    int64_t parts;   /* A long k with a small c is summed in parts, which threads can share. */
    matrix_axes a, b, c;
} matmul_arguments;

typedef struct {
    matmul_arguments product;
    int64_t of_weights; /* Whether a's rows are the taps, and not the positions. */
    int64_t channels, tiles, height, width; /* The last two count results. */
    int64_t row_stride, column_stride;
    axis_at image_axis, channel_axis;
} winograd_arguments;

typedef struct {
    int64_t batch, n, k, swapped;
    int64_t run, stride; /* The length of a run, and its stride in x (along k) or in y. */
    int64_t b_stride;
    matrix_axes x, b, y;
} matvec_arguments;

typedef struct {
    int64_t batch, m, n, k, swapped;
    matrix_axes a, b, c;
} few_rows_arguments;

/* See `Attending` in ir/attention.py. */
typedef struct {
    int64_t batch, rows, keys, width, value_width;
    int64_t queries; /* The rows of one head. */
    int64_t causal, leaves_out;
    int64_t scale, fill, gain; /* The bits of floats. */
    int64_t threshold, draw, seed_stride;
    int64_t bias_at, mask_at, offset_at, seed_at, result_at; /* The numbers of these operands. */
    matrix_axes query, key, value, bias, mask, incoming;     /* `incoming` is a gradient. */
} attention_arguments;

/* An operand of a depthwise convolution. The filters have an image for each member of a group. */
typedef struct {
    int64_t operand; /* Its number in the call. */
    int64_t height, width;
    int64_t image_stride, channel_stride, row_stride, column_stride;
} maps;

typedef struct {
    int64_t down, across;
} distances;

typedef struct {
    int64_t wanted; /* Which of x, w and y is the result: 0, 1 or 2. */
    int64_t batch, channels;
    maps x, w, y;
    distances stride, dilate, pad;
} depthwise_arguments;

typedef struct {
    int64_t planes, plane_size, taps, rows;
    int64_t run, from_stride, to_stride; /* The last axis of positions. */
    axis_at from_planes, from_taps, from_rows, to_taps, to_rows;
} fold_arguments;

/* An operand seen as (outer, length, inner), for the routines that work along one axis. */
typedef struct {
    int64_t outer, length, inner;
    int64_t stride; /* Along the middle axis. */
    axis_at outer_axis, inner_axis;
} lines;

typedef struct {
    lines x;
    int64_t descending, count; /* The result has the first `count` of each line's order. */
} argsort_arguments;

typedef struct {
    lines updates, index;
    int64_t length; /* Of the result's middle axis. */
} scatter_add_arguments;

typedef struct {
    int64_t count, width, length; /* The rows given, their columns, and the result's rows. */
    int64_t row_stride, column_stride, id_stride;
} scatter_max_arguments;
