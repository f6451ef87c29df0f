/* The backward pass of attention. Its result holds three dense gradients in a row: those of the
   queries, the keys and the values. Each block's weights are computed again.

   All blocks add to the last two. Where the batch is too small to keep threads busy, the blocks are
   dealt to parts, whose sums are then added in order. */
#include "attention.h"

enum { BUSY_THREADS = 8 };

typedef struct {
    worker w;
    number *keys;          /* Packed, with a step for each key. */
    number *values_across; /* Packed, with a column for each key. */
    number *incoming;      /* The block's rows of the result's gradient. */
    number *of_scores, *of_queries;
    number *sums; /* For each key its own gradient, and then its value's, both padded. */
} backward_worker;

MG_INLINE int64_t sums_pitch(const attention *a) {
    return padded(a->is.width) + padded(a->is.value_width);
}

static void carve_all(backward_worker *b, const attention *a, carver *c) {
    const attention_arguments *is = &a->is;
    carve_worker(&b->w, a, is->keys, c);
    b->keys = carve(c, is->keys * padded(is->width), sizeof(number));
    b->values_across = carve(c, padded(is->keys) * is->value_width, sizeof(number));
    b->incoming = carve(c, BLOCK * padded(is->value_width), sizeof(number));
    b->of_scores = carve(c, least(BLOCK, is->rows) * b->w.pitch, sizeof(number));
    b->of_queries = carve(c, BLOCK * padded(is->width), sizeof(number));
    if (!a->partial) b->sums = carve(c, is->keys * sums_pitch(a), sizeof(number));
}

/* Leave the weights after dropout in `scores`, and the scores' gradient in `of_scores`. */
static void differentiate_rows(const attention *a, backward_worker *b) {
    const worker *w = &b->w;
    for (int64_t i = 0, weighed = 0; i < w->rows; i++) {
        if (i == weighed) weighed = weigh_rows(a, w, i);
        number *weights = w->scores + i * w->pitch, *gradient = b->of_scores + i * w->pitch;
        row_masks m = masks_of(a, w, i, w->end);
        round_numbers(gradient, w->end);
        if (a->is.seed_at != NONE) draw_bits(a, w, i), drop(a, w, gradient);
        if (a->is.leaves_out) hide(a, m, gradient, w->end, 0);
        pass_through_softmax(gradient, weights, w->end);
        hide(a, m, gradient, w->end, 0);
        if (a->is.seed_at != NONE) drop(a, w, weights);
        round_numbers(gradient, w->end), round_numbers(weights, w->end);
    }
}

static void differentiate_block(const attention *a, backward_worker *b) {
    const attention_arguments *is = &a->is;
    const int64_t pitch = padded(is->width), value_pitch = padded(is->value_width);
    worker *w = &b->w;
    matrix incoming = matrix_of(a->call, is->result_at - 1, is->incoming);
    load_block(w, b->incoming, value_pitch, &incoming, is->value_width);
    float bound = is->value_width * w->largest_value;
    if (may_end_early(a)) bound *= largest(b->incoming, w->rows * value_pitch);
    score_block(a, w, is->keys, is_tame(bound) && is_tame(bound * a->gain));
    multiply_into(b->of_scores, w->pitch, 0, b->incoming, value_pitch, 1,
                  packed(b->values_across, is->value_width), w->rows, is->value_width, w->end);
    differentiate_rows(a, b);

    multiply_into(b->sums + pitch, sums_pitch(a), 1, w->scores, 1, w->pitch,
                  row_major(b->incoming, value_pitch), least(w->end, a->reach), w->rows,
                  is->value_width);
    multiply_into(b->sums, sums_pitch(a), 1, b->of_scores, 1, w->pitch,
                  row_major(w->queries, pitch), w->end, w->rows, is->width);
    if (!w->end) __builtin_memset(b->of_queries, 0, w->rows * pitch * sizeof(number));
    multiply_into(b->of_queries, pitch, 0, b->of_scores, w->pitch, 1, packed(b->keys, is->keys),
                  w->rows, w->end, is->width);

    stored *result = (stored *)a->call->data[is->result_at];
    for (int64_t i = 0; i < w->rows; i++) {
        number *row = b->of_queries + i * pitch;
        round_numbers(row, is->width), scale_numbers(row, is->width, a->scale);
        store_numbers(result + (w->item * is->rows + w->first + i) * is->width, row, is->width);
    }
}

static void store_sums(const attention *a, int64_t item, const number *sums) {
    const attention_arguments *is = &a->is;
    stored *of_keys = (stored *)a->call->data[is->result_at] + is->batch * is->rows * is->width;
    stored *of_values = of_keys + is->batch * is->keys * is->width;
    for (int64_t j = item * is->keys; j < (item + 1) * is->keys; j++, sums += sums_pitch(a)) {
        store_numbers(of_keys + j * is->width, sums, is->width);
        store_numbers(of_values + j * is->value_width, sums + padded(is->width), is->value_width);
    }
}

static void differentiate_item(const attention *a, backward_worker *b, int64_t part) {
    const attention_arguments *is = &a->is;
    const int64_t keys = is->keys, size = keys * sums_pitch(a);
    worker *w = &b->w;
    pack_item(w, w->keys_across, &a->key, a->key.columns, is->width, a->key.rows, keys);
    pack_item(w, b->keys, &a->key, a->key.rows, keys, a->key.columns, is->width);
    pack_item(w, b->values_across, &a->value, a->value.columns, is->value_width, a->value.rows,
              keys);
    if (may_end_early(a)) {
        w->largest_key = largest(w->keys_across, padded(keys) * is->width);
        w->largest_value = largest(b->values_across, padded(keys) * is->value_width);
    }
    if (a->partial) b->sums = a->partial + (w->item * a->parts + part) * size;
    __builtin_memset(b->sums, 0, size * sizeof(number));
    for (int64_t first = part * BLOCK; first < is->rows; first += a->parts * BLOCK) {
        begin_block(a, w, first, padded(is->width));
        differentiate_block(a, b);
    }
    if (!a->partial) store_sums(a, w->item, b->sums);
}

static void differentiate(const void *context, int64_t task) {
    const attention *a = context;
    backward_worker b = {0};
    carver sizes = {0};
    carve_all(&b, a, &sizes);
    carver memory = {a->call->runtime->scratch(a->call, 0, sizes.used)};
    if (!memory.block) return;
    carve_all(&b, a, &memory);

    int64_t part = take_digit(&task, a->parts), end = least(a->is.batch, (task + 1) * a->items);
    for (b.w.item = task * a->items; b.w.item < end; b.w.item++) differentiate_item(a, &b, part);
}

static void add_parts(const void *context, int64_t item) {
    const attention *a = context;
    const int64_t size = a->is.keys * sums_pitch(a);
    number *sums = a->partial + item * a->parts * size;
    for (int64_t part = 1; part < a->parts; part++)
        for (int64_t j = 0; j < size; j += LANES)
            *(vector *)(sums + j) += *(const vector *)(sums + part * size + j);
    store_sums(a, item, sums);
}

void step(const mg_call *call) {
    attention a = attention_of(call);
    const attention_arguments *is = &a.is;
    a.parts = most(1, least(BUSY_THREADS / is->batch, is->rows / (4 * BLOCK)));
    if (a.parts > 1) {
        int64_t size = is->batch * a.parts * is->keys * sums_pitch(&a);
        if (!(a.partial = call->runtime->scratch(call, 1, size * sizeof(number)))) return;
    }
    double scores = (double)is->batch * is->rows * is->keys;
    int64_t wanted = tasks_for(call, scores * (is->width + is->value_width + 16) / LANES);
    run_tasks(&a, wanted, differentiate);
    if (a.partial && !*call->fault) call->runtime->parallel(is->batch, add_parts, &a);
}
