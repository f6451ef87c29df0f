/* Running sums along the middle axis of (outer, length, inner), strictly in order. */
#include "lines.h"

enum { BLOCK_COLUMNS = 512 };

typedef struct {
    extents size;
    lines x;
    stored *result;
    int64_t outers; /* In a task. */
} scan;

static void scan_block(const void *context, int64_t task) {
    const scan *s = context;
    const number nothing = -(number)0; /* Unlike 0, this leaves a first element of -0 as it is. */
    int64_t inner = s->size.inner, length = s->size.length, stride = s->x.stride;
    int64_t j0 = take_digit(&task, divide_up(inner, BLOCK_COLUMNS)) * BLOCK_COLUMNS;
    int64_t columns = least(BLOCK_COLUMNS, inner - j0);
    place from[BLOCK_COLUMNS];
    number sums[BLOCK_COLUMNS];
    list_places(from, s->x.inner, j0, columns, 0);
    int64_t end = least(s->size.outer, (task + 1) * s->outers);
    for (int64_t outer = task * s->outers; outer < end; outer++) {
        const stored *x = (const stored *)s->x.data + offset_of(s->x.outer, outer);
        stored *result = s->result + outer * length * inner + j0;
        if (inner == 1) {
            number sum = nothing;
            for (int64_t i = 0; i < length; i++) {
                sum += LOAD(x[i * stride]);
                result[i] = STORE(sum);
            }
            continue;
        }
        for (int64_t j = 0; j < columns; j++) sums[j] = nothing;
        for (int64_t i = 0; i < length; i++) {
            for (int64_t j = 0; j < columns; j += from[j].run)
                add_numbers(sums + j, x + i * stride + from[j].offset, from[j].run);
            store_numbers(result + i * inner, sums, columns);
        }
    }
}

void step(const mg_call *call) {
    const int64_t *args = call->args + 3;
    scan s = {.size = *(const extents *)call->args, .result = (stored *)call->data[1]};
    s.x = next_lines(call->data[0], &args);
    int64_t blocks = divide_up(s.size.inner, BLOCK_COLUMNS);
    int64_t wanted = tasks_for(call, (double)s.size.outer * s.size.length * (s.size.inner / 4 + 3));
    s.outers = divide_up(s.size.outer, divide_up(wanted, blocks));
    call->runtime->parallel(blocks * divide_up(s.size.outer, s.outers), scan_block, &s);
}
