/* result[s, j] = the largest rows[i, j] for which ids[i] is s, or 0 if there is none. NaN spreads.

   A task owns some columns. It first gives each segment any one of its rows, so that no number has
   to stand for "none yet". library.py defines INDEX, the type of the ids. */
#include "operand.h"

typedef struct {
    const mg_call *call;
    int64_t columns; /* Of one task. */
} maxima;

MG_INLINE void raise_to(stored *restrict best, const stored *row, int64_t stride, int64_t count) {
    for (int64_t j = 0; j < count; j++) {
        stored next = row[j * stride], old = best[j];
        best[j] = (LOAD(next) >= LOAD(old)) | (LOAD(next) != LOAD(next)) ? next : old;
    }
}

static void some_columns(const void *context, int64_t task) {
    const maxima *m = context;
    const scatter_max_arguments *is = (const scatter_max_arguments *)m->call->args;
    int64_t first = task * m->columns, columns = least(m->columns, is->width - first);
    const stored *rows = (const stored *)m->call->data[0] + first * is->column_stride;
    const INDEX *ids = (const INDEX *)m->call->data[1];
    stored *result = (stored *)m->call->data[2] + first;

    for (int64_t segment = 0; segment < is->length; segment++)
        __builtin_memset(result + segment * is->width, 0, columns * sizeof(stored));
    for (int pass = 0; pass < 2; pass++) {
        for (int64_t i = 0; i < is->count; i++) {
            int64_t segment = least(most(ids[i * is->id_stride], 0), is->length - 1);
            stored *best = result + segment * is->width;
            const stored *row = rows + i * is->row_stride;
            if (pass == 0) {
                for (int64_t j = 0; j < columns; j++) best[j] = row[j * is->column_stride];
            } else if (is->column_stride == 1) {
                raise_to(best, row, 1, columns);
            } else {
                raise_to(best, row, is->column_stride, columns);
            }
        }
    }
}

void step(const mg_call *call) {
    const scatter_max_arguments *is = (const scatter_max_arguments *)call->args;
    double work = (is->count + is->length / 8.0) * is->width;
    int64_t tasks = least(tasks_for(call, work), call->runtime->threads);
    maxima m = {call, round_up(divide_up(is->width, tasks), 16)};
    call->runtime->parallel(divide_up(is->width, m.columns), some_columns, &m);
}
