/* Running sums along the middle axis of (outer, length, inner), strictly in order. */
#include "lines.h"

enum { BLOCK_COLUMNS = 512 };

/* A running sum in float stops growing once it is 2^24 times its terms. */
typedef __typeof__(_Generic((number)0, float: (double)0, default: (number)0)) total;

typedef struct {
    extents size;
    lines x;
    stored *result;
    int64_t outers; /* In a task. */
} scan;

static void scan_block(const void *context, int64_t task) {
    const scan *s = context;
    const total nothing = -(total)0; /* Unlike 0, this leaves a first element of -0 as it is. */
    int64_t inner = s->size.inner, length = s->size.length, stride = s->x.stride;
    int64_t j0 = take_digit(&task, divide_up(inner, BLOCK_COLUMNS)) * BLOCK_COLUMNS;
    int64_t columns = least(BLOCK_COLUMNS, inner - j0);
    place from[BLOCK_COLUMNS];
    total sums[BLOCK_COLUMNS];
    list_places(from, s->x.inner, j0, columns, 0);
    int64_t end = least(s->size.outer, (task + 1) * s->outers);
    for (int64_t outer = task * s->outers; outer < end; outer++) {
        const stored *x = (const stored *)s->x.data + offset_of(s->x.outer, outer);
        stored *result = s->result + outer * length * inner + j0;
        if (inner == 1) {
            total sum = nothing;
            for (int64_t i = 0; i < length; i++) {
                sum += LOAD(x[i * stride]);
                result[i] = STORE((number)sum);
            }
            continue;
        }
        for (int64_t j = 0; j < columns; j++) sums[j] = nothing;
        for (int64_t i = 0; i < length; i++) {
            for (int64_t j = 0; j < columns; j += from[j].run) {
                const stored *run = x + i * stride + from[j].offset;
                const int64_t count = from[j].run;
                SIMD for (int64_t k = 0; k < count; k++) {
                    sums[j + k] += LOAD(run[k]);
                    result[i * inner + j + k] = STORE((number)sums[j + k]);
                }
            }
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
