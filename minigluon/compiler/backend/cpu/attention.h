/* What both passes of attention share. ir/attention.py defines the result.

   A task packs one head's keys and values, and then takes its queries BLOCK at a time. Only that
   block's scores exist, in the thread's own memory, where they become weights:

       scores = queries keys'  ->  + bias  ->  hidden  ->  softmax along each row

   A block stops at its `end`, the key from which on all its weights are sure to be zero: about half
   of them, under a causal mask. Zero times infinity is NaN, so that holds only while all numbers
   are `tame`. A row's result depends on the blocks and on nothing else, such as the threads. */
#pragma once
#include "contract.h"
#include "softmax.h"
#include "tiles.h"

enum { BLOCK = 48, SLICE = 256, SWEEP = 128 }; /* Of a product's rows, sums and columns. */
enum { NONE = -1 };                            /* The number of an operand that is left out. */

typedef struct {
    const mg_call *call;
    attention_arguments is;
    matrix query, key, value;
    float scale, fill, gain;
    int64_t offset;       /* Of the first query among the keys. */
    int64_t reach;        /* The keys of a cache that any query can see. */
    int64_t items, parts; /* A task has `items` of the batch, and of each every `parts`th block. */
    number *partial;      /* The backward pass's sums of each part. */
} attention;

MG_INLINE int64_t clamped(int64_t x, int64_t high) { return most(0, least(x, high)); }
MG_INLINE int64_t stride_of(const axis *along) { return along->factors[0].stride; }

static attention attention_of(const mg_call *call) {
    attention a = {.call = call, .is = *(const attention_arguments *)call->args};
    a.query = matrix_of(call, 0, a.is.query);
    a.key = matrix_of(call, 1, a.is.key);
    a.value = matrix_of(call, 2, a.is.value);
    a.scale = mg_float_of_bits(a.is.scale), a.fill = mg_float_of_bits(a.is.fill);
    a.gain = mg_float_of_bits(a.is.gain), a.reach = a.is.keys;
    if (a.is.offset_at != NONE) {
        a.offset = *(const int32_t *)call->data[a.is.offset_at];
        a.reach = clamped(a.offset + a.is.queries, a.is.keys);
    }
    return a;
}

/* Run the tasks, each of which has one part of a few items. */
static void run_tasks(attention *a, int64_t wanted, mg_task *task) {
    a->items = divide_up(a->is.batch, divide_up(wanted, a->parts));
    a->call->runtime->parallel(a->parts * divide_up(a->is.batch, a->items), task, a);
}

/* Memory */

/* Hands out pieces of one block. Without a block, it only adds up their sizes. */
typedef struct {
    char *block;
    int64_t used;
} carver;

MG_INLINE void *carve(carver *c, int64_t count, int64_t bytes) {
    void *piece = c->block ? c->block + c->used : NULL;
    c->used += round_up(count * bytes, 64);
    return piece;
}

/* What a task of either pass works in. */
typedef struct {
    int64_t item, first, rows, end; /* The current block. */
    int64_t pitch;                  /* Between the rows of `scores`. */
    number *queries, *scores;       /* The block's. The queries are scaled. */
    number *keys_across;            /* The keys, packed with a column for each. */
    float largest_key, largest_value;
    place *lines, *steps; /* For packing. */
    float *bias, *levels; /* These four have room for one row. */
    uint8_t *mask;
    int32_t *bits;
    place bias_rows[BLOCK], mask_rows[BLOCK];
    const float *item_bias; /* The current item's, or NULL. */
    const uint8_t *item_mask;
} worker;

static void carve_worker(worker *w, const attention *a, int64_t keys, carver *c) {
    const attention_arguments *is = &a->is;
    int64_t longest = padded(most(keys, most(is->width, is->value_width)));
    w->pitch = (padded(keys) / COLUMNS | 1) * COLUMNS; /* An odd one spreads over the cache. */
    w->queries = carve(c, BLOCK * padded(is->width), sizeof(number));
    w->scores = carve(c, least(BLOCK, is->rows) * w->pitch, sizeof(number));
    w->keys_across = carve(c, padded(keys) * is->width, sizeof(number));
    w->lines = carve(c, longest, sizeof(place)), w->steps = carve(c, longest, sizeof(place));
    w->bias = carve(c, keys, sizeof(float)), w->levels = carve(c, keys, sizeof(float));
    w->mask = carve(c, keys, 1), w->bits = carve(c, keys, sizeof(int32_t));
}

/* Products */

/* The right operand of a product. */
typedef struct {
    const number *data;
    int64_t pitch, panel_pitch; /* As in `tile_rows`. */
} panels;

MG_INLINE panels packed(const number *data, int64_t depth) {
    return (panels){data, COLUMNS, depth};
}
MG_INLINE panels row_major(const number *data, int64_t pitch) { return (panels){data, pitch, 1}; }

/* Pack the current item of x, as a right operand of `depth` steps and `count` columns. */
static void pack_item(const worker *w, number *to, const matrix *x, const axis *steps,
                      int64_t depth, const axis *columns, int64_t count) {
    if (!depth || !count) return;
    list_places(w->steps, steps, 0, depth, 0);
    list_places(w->lines, columns, 0, count, padded(count));
    const stored *item = x->data + offset_of(x->batch, w->item);
    pack(to, COLUMNS, item, w->lines, padded(count), w->steps, depth);
}

/* c[i][j] = the sum over k of a[i * row_stride + k * step] b[k][j], plus c[i][j] if it `adds`. */
static void multiply_into(number *c, int64_t c_pitch, int adds, const number *a, int64_t row_stride,
                          int64_t step, panels b, int64_t rows, int64_t depth, int64_t columns) {
    place steps[SLICE];
    for (int64_t k = 0; k < least(SLICE, depth); k++) steps[k].offset = k * step;
    tile_rows t = {.steps = steps, .pitch = b.pitch, .panel_pitch = b.panel_pitch};
    for (int64_t k = 0; k < depth; k += SLICE) {
        t.depth = least(SLICE, depth - k), t.adds = adds || k > 0;
        for (int64_t j = 0; j < columns; j += SWEEP) {
            for (int64_t top = 0, count; top < rows; top += count) {
                count = tile_height(rows - top);
                for (int64_t r = 0; r < ROWS; r++) {
                    int64_t row = top + least(r, count - 1);
                    t.a[r] = a + row * row_stride + k * step, t.sums[r] = c + row * c_pitch + j;
                }
                const number *corner = b.data + j * b.panel_pitch + k * b.pitch;
                multiply_rows(&t, count, corner, least(SWEEP, columns - j), NULL);
            }
        }
    }
}

/* Masks and dropout */

/* What hides the keys of one row, or shifts its scores. Either array may be NULL. */
typedef struct {
    const float *bias;
    const uint8_t *mask;
    int64_t limit; /* A causal mask hides the keys from here on. */
} row_masks;

/* Return the current item of a bias or a mask, and list the block's rows in it. */
static const void *list_rows(const attention *a, const worker *w, place *rows, int64_t operand,
                             matrix_axes axes, int64_t bytes) {
    if (operand == NONE) return NULL;
    matrix x = matrix_of(a->call, operand, axes);
    list_places(rows, x.rows, w->first, w->rows, 0);
    return (const char *)x.data + offset_of(x.batch, w->item) * bytes;
}

/* Return the masks of the block's row `i`, for its first `count` keys. A row whose elements are
   not neighbours is copied. */
MG_INLINE row_masks masks_of(const attention *a, const worker *w, int64_t i, int64_t count) {
    row_masks m = {.limit = count};
    if (a->is.causal) m.limit = clamped(a->offset + (w->first + i) % a->is.queries + 1, count);
    if (w->item_bias) {
        int64_t stride = stride_of(axis_of(a->call, a->is.bias.columns));
        m.bias = w->item_bias + w->bias_rows[i].offset;
        for (int64_t j = 0; stride != 1 && j < m.limit; j++) w->bias[j] = m.bias[j * stride];
        if (stride != 1) m.bias = w->bias;
    }
    if (w->item_mask) {
        int64_t stride = stride_of(axis_of(a->call, a->is.mask.columns));
        m.mask = w->item_mask + w->mask_rows[i].offset;
        for (int64_t j = 0; stride != 1 && j < m.limit; j++) w->mask[j] = m.mask[j * stride];
        if (stride != 1) m.mask = w->mask;
    }
    return m;
}

/* Set the elements of hidden keys to `value`. */
MG_INLINE void hide(const attention *a, row_masks m, number *x, int64_t count, float value) {
    if (m.mask) {
        SIMD for (int64_t j = 0; j < m.limit; j++) x[j] = mg_choose(m.mask[j] != 0, x[j], value);
    }
    if (m.bias && a->is.leaves_out) {
        SIMD for (int64_t j = 0; j < m.limit; j++)
            x[j] = mg_choose(m.bias[j] == -MG_INFINITY, value, x[j]);
    }
    SIMD for (int64_t j = m.limit; j < count; j++) x[j] = value;
}

/* Return the block's `end`, given that no product of a query and a key lies beyond `bound`.

   A key's level is its score without that product. Where the level lies far below the row's
   highest, the weight underflows to zero. */
static int64_t find_end(const attention *a, const worker *w, int64_t keys, float bound) {
    int64_t end = 0;
    row_masks before = {.limit = NONE};
    for (int64_t i = w->rows - 1; i >= 0 && end < keys; i--) {
        row_masks m = masks_of(a, w, i, keys);
        int is_copy = m.bias == w->bias || m.mask == w->mask;
        int is_same = m.bias == before.bias && m.mask == before.mask && m.limit == before.limit;
        if (m.limit <= end || (is_same && !is_copy)) continue;
        before = m;
        if (!m.bias && !m.mask) {
            end = m.limit;
            continue;
        }
        const float *levels = m.bias;
        if (m.mask) {
            for (int64_t j = 0; j < m.limit; j++) w->levels[j] = m.bias ? m.bias[j] : 0;
            hide(a, m, w->levels, m.limit, a->fill);
            levels = w->levels;
        }
        float head = highest(levels, end), tail = highest(levels + end, m.limit - end);
        float top = head > tail || head != head ? head : tail;
        float floor = top - (2.1f * bound + 128 + 0x1p-20f * __builtin_fabsf(top));
        if (tail < floor) continue;
        end = m.limit;
        while (levels[end - 1] < floor) end--;
    }
    return end;
}

/* Draw the bits of the block's row `i`. */
MG_INLINE void draw_bits(const attention *a, const worker *w, int64_t i) {
    const attention_arguments *is = &a->is;
    const uint64_t *seed = (const uint64_t *)a->call->data[is->seed_at];
    int64_t first = (w->item * is->rows + w->first + i) * is->keys;
    a->call->runtime->random(w->bits, seed[0], seed[is->seed_stride] + is->draw, first, w->end);
}

OUT_OF_LINE void drop(const attention *a, const worker *w, number *x) {
    const int32_t threshold = a->is.threshold, *bits = w->bits;
    const float gain = a->gain;
    const int64_t count = w->end;
    SIMD for (int64_t j = 0; j < count; j++) x[j] = mg_choose(bits[j] > threshold, x[j] * gain, 0);
}

/* Blocks */

MG_INLINE int may_end_early(const attention *a) {
    return a->is.causal || a->is.bias_at != NONE || a->is.mask_at != NONE;
}

/* Read the block's rows of x, each followed by zeros up to `pitch`. */
static void load_block(const worker *w, number *to, int64_t pitch, const matrix *x, int64_t width) {
    enum { EARLY = 8 }; /* A head's rows lie far apart, so the processor does not fetch them. */
    const stored *item = x->data + offset_of(x->batch, w->item);
    place rows[BLOCK + EARLY];
    list_places(rows, x->rows, w->first, w->rows, w->rows + EARLY);
    for (int64_t i = 0; i < w->rows; i++, to += pitch) {
        for (int64_t byte = 0; byte < least(width * sizeof(stored), 512); byte += 64)
            __builtin_prefetch((const char *)(item + rows[i + EARLY].offset) + byte);
        load_numbers(to, FORMAT, item + rows[i].offset, stride_of(x->columns), width);
        for (int64_t j = width; j < pitch; j++) to[j] = 0;
    }
}

/* Begin the block from the row `first` on: load and scale its queries, and find its masks. */
static void begin_block(const attention *a, worker *w, int64_t first, int64_t pitch) {
    const attention_arguments *is = &a->is;
    w->first = first, w->rows = least(BLOCK, is->rows - first);
    load_block(w, w->queries, pitch, &a->query, is->width);
    scale_numbers(w->queries, w->rows * pitch, a->scale);
    w->item_bias = list_rows(a, w, w->bias_rows, is->bias_at, is->bias, sizeof(float));
    w->item_mask = list_rows(a, w, w->mask_rows, is->mask_at, is->mask, 1);
}

/* Find the block's end, and multiply its queries by the packed keys. `is_all_tame` speaks for what
   the weights will meet. */
static void score_block(const attention *a, worker *w, int64_t keys, int is_all_tame) {
    const int64_t width = a->is.width, pitch = padded(width);
    w->end = keys;
    if (may_end_early(a) && is_all_tame) {
        float bound = width * largest(w->queries, w->rows * pitch) * w->largest_key;
        if (is_tame(bound)) w->end = find_end(a, w, keys, bound);
    }
    panels across = packed(w->keys_across, width);
    multiply_into(w->scores, w->pitch, 0, w->queries, pitch, 1, across, w->rows, width, w->end);
}

/* Turn the products into weights, before dropout, in TOGETHER rows from the block's row `first` on.
   Return where those rows end. Each stage takes them all, since within a short row it would have
   to wait for the stage before. */
static int64_t weigh_rows(const attention *a, const worker *w, int64_t first) {
    enum { TOGETHER = 4 };
    const int64_t rows = least(TOGETHER, w->rows - first), count = w->end;
    number *scores = w->scores + first * w->pitch;
    float tops[TOGETHER], shares[TOGETHER];
    for (int64_t i = 0; i < rows; i++) {
        number *x = scores + i * w->pitch;
        row_masks m = masks_of(a, w, first + i, count);
        round_numbers(x, count);
        if (m.bias) add_bias(x, m.bias, m.limit);
        hide(a, m, x, count, a->fill);
        fill_padding(x, count, -MG_INFINITY);
    }
    for (int64_t i = 0; i < rows; i++) tops[i] = top_of(scores + i * w->pitch, count);
    for (int64_t i = 0; i < rows; i++)
        shares[i] = 1 / exponentiate(scores + i * w->pitch, count, tops[i]);
    for (int64_t i = 0; i < rows; i++) {
        number *x = scores + i * w->pitch;
        for (int64_t j = 0; j < count; j += LANES) *(vector *)(x + j) *= shares[i];
        if (shares[i] != shares[i]) { /* Then all of the row is NaN. */
            if (a->is.leaves_out) hide(a, masks_of(a, w, first + i, count), x, count, 0);
            fill_padding(x, count, 0);
        }
    }
    return first + rows;
}
