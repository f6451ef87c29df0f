/* The forward pass of attention. Its result is dense. */
#include "attention.h"
#include "dots.h"

enum { FEW_QUERIES = 6 }; /* For so few, packing a cache would cost more than using it. */

typedef struct {
    worker w;
    number *values; /* Packed, with a step for each key. */
    number *mixed;  /* The block's results. */
} forward_worker;

static void carve_all(forward_worker *f, const attention *a, carver *c) {
    carve_worker(&f->w, a, a->reach, c);
    f->values = carve(c, a->reach * padded(a->is.value_width), sizeof(number));
    f->mixed = carve(c, BLOCK * padded(a->is.value_width), sizeof(number));
}

static void weigh_block(const attention *a, worker *w) {
    for (int64_t i = 0, weighed = 0; i < w->rows; i++) {
        if (i == weighed) weighed = weigh_rows(a, w, i);
        number *row = w->scores + i * w->pitch;
        if (a->is.seed_at != NONE) draw_bits(a, w, i), drop(a, w, row);
        round_numbers(row, w->end);
    }
}

static void store_block(const attention *a, const forward_worker *f) {
    const worker *w = &f->w;
    const int64_t width = a->is.value_width;
    stored *result = (stored *)a->call->data[a->is.result_at];
    result += (w->item * a->is.rows + w->first) * width;
    if (!w->end) __builtin_memset(f->mixed, 0, w->rows * padded(width) * sizeof(number));
    for (int64_t i = 0; i < w->rows; i++)
        store_numbers(result + i * width, f->mixed + i * padded(width), width);
}

static void attend_in_blocks(const attention *a, forward_worker *f, int64_t part) {
    const attention_arguments *is = &a->is;
    const int64_t keys = a->reach, pitch = padded(is->value_width);
    worker *w = &f->w;
    pack_item(w, w->keys_across, &a->key, a->key.columns, is->width, a->key.rows, keys);
    pack_item(w, f->values, &a->value, a->value.rows, keys, a->value.columns, is->value_width);
    if (may_end_early(a)) {
        w->largest_key = largest(w->keys_across, padded(keys) * is->width);
        w->largest_value = largest(f->values, keys * pitch);
    }
    for (int64_t first = part * BLOCK; first < is->rows; first += a->parts * BLOCK) {
        begin_block(a, w, first, padded(is->width));
        score_block(a, w, keys, is_tame(w->largest_value));
        weigh_block(a, w);
        multiply_into(f->mixed, pitch, 0, w->scores, w->pitch, 1, packed(f->values, keys), w->rows,
                      w->end, is->value_width);
        store_block(a, f);
    }
}

/* Decoding: a few queries read the keys and values where they lie. */

MG_INLINE int reads_in_place(const attention *a) {
    int are_runs = stride_of(a->key.columns) == 1 && stride_of(a->value.columns) == 1;
    return a->is.rows <= FEW_QUERIES && are_runs && a->is.value_width % LANES == 0;
}

static void score_in_place(const attention *a, worker *w) {
    const stored *keys = a->key.data + offset_of(a->key.batch, w->item);
    list_places(w->lines, a->key.rows, 0, w->end, round_up(w->end, LINES));
    for (int64_t j = 0; j < w->end; j += LINES) {
        const void *lines[LINES];
        for (int line = 0; line < LINES; line++) lines[line] = keys + w->lines[j + line].offset;
        quad totals[FEW_QUERIES];
        dot_lines(FORMAT, totals, w->queries, w->rows, a->is.width, lines);
        for (int64_t i = 0; i < w->rows; i++) *(quad *)(w->scores + i * w->pitch + j) = totals[i];
    }
}

/* Add `count` weighted values to a constant number of `vectors`. */
MG_INLINE void add_values(int vectors, number *to, const number *weights, const stored *values,
                          const place *lines, int64_t count) {
    vector sums[8] = {0};
    for (int64_t j = 0; j < count; j++)
        UNROLL for (int v = 0; v < vectors; v++)
            sums[v] += weights[j] * LOAD_VECTOR(vector, values + lines[j].offset + v * LANES);
    UNROLL for (int v = 0; v < vectors; v++) ((vector *)to)[v] += sums[v];
}

static void mix_in_place(const attention *a, forward_worker *f) {
    enum { CACHED = 64 }; /* So many values stay in the first cache for the next query. */
    const worker *w = &f->w;
    const int64_t width = a->is.value_width;
    const stored *values = a->value.data + offset_of(a->value.batch, w->item);
    list_places(w->lines, a->value.rows, 0, w->end, 0);
    __builtin_memset(f->mixed, 0, w->rows * padded(width) * sizeof(number));
    for (int64_t j = 0; j < w->end; j += CACHED) {
        int64_t count = least(CACHED, w->end - j);
        for (int64_t i = 0; i < w->rows; i++) {
            number *to = f->mixed + i * padded(width), *weights = w->scores + i * w->pitch + j;
            int64_t at = 0;
            for (; at + 8 * LANES <= width; at += 8 * LANES)
                add_values(8, to + at, weights, values + at, w->lines + j, count);
            for (; at + 4 * LANES <= width; at += 4 * LANES)
                add_values(4, to + at, weights, values + at, w->lines + j, count);
            for (; at < width; at += LANES)
                add_values(1, to + at, weights, values + at, w->lines + j, count);
        }
    }
}

static void attend_in_place(const attention *a, forward_worker *f) {
    worker *w = &f->w;
    begin_block(a, w, 0, a->is.width);
    w->end = a->reach;
    score_in_place(a, w);
    weigh_block(a, w);
    mix_in_place(a, f);
    store_block(a, f);
}

static void attend(const void *context, int64_t task) {
    const attention *a = context;
    forward_worker f = {0};
    carver sizes = {0};
    carve_all(&f, a, &sizes);
    carver memory = {a->call->runtime->scratch(a->call, 0, sizes.used)};
    if (!memory.block) return;
    carve_all(&f, a, &memory);

    int64_t part = take_digit(&task, a->parts), end = least(a->is.batch, (task + 1) * a->items);
    for (f.w.item = task * a->items; f.w.item < end; f.w.item++) {
        if (reads_in_place(a))
            attend_in_place(a, &f);
        else
            attend_in_blocks(a, &f, part);
    }
}

void step(const mg_call *call) {
    attention a = attention_of(call);
    double scores = (double)a.is.batch * most(a.is.rows, FEW_ROWS) * a.reach;
    int64_t wanted = tasks_for(call, scores * (a.is.width + a.is.value_width + 32) / (2 * LANES));
    /* Each part packs the keys and values anew, so it should have a few blocks. */
    a.parts = least(divide_up(wanted, a.is.batch), divide_up(a.is.rows, 2 * BLOCK));
    run_tasks(&a, wanted, attend);
}
