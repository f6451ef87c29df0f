/* Running sums along the middle axis of (outer, length, inner), strictly in order. */
#include "operand.h"

enum { BLOCK_COLUMNS = 512 };

/* A running sum in float stops growing once it is 2^24 times its terms. */
typedef __typeof__(_Generic((number)0, float: (double)0, default: (number)0)) total;

typedef struct {
    const mg_call *call;
    lines x;
    int64_t outers; /* In a task. */
} scan;

static void scan_block(const void *context, int64_t task) {
    const scan *s = context;
    const total nothing = -(total)0; /* Unlike 0, this leaves a first element of -0 as it is. */
    int64_t inner = s->x.inner, length = s->x.length, stride = s->x.stride;
    int64_t j0 = take_digit(&task, divide_up(inner, BLOCK_COLUMNS)) * BLOCK_COLUMNS;
    int64_t columns = least(BLOCK_COLUMNS, inner - j0);
    place from[BLOCK_COLUMNS];
    total sums[BLOCK_COLUMNS];
    list_places(from, axis_of(s->call, s->x.inner_axis), j0, columns, 0);
    int64_t end = least(s->x.outer, (task + 1) * s->outers);
    for (int64_t outer = task * s->outers; outer < end; outer++) {
        const stored *x = (const stored *)s->call->data[0];
        x += offset_of(axis_of(s->call, s->x.outer_axis), outer);
        stored *result = (stored *)s->call->data[1] + outer * length * inner + j0;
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
    scan s = {.call = call, .x = *(const lines *)call->args};
    int64_t blocks = divide_up(s.x.inner, BLOCK_COLUMNS);
    int64_t wanted = tasks_for(call, (double)s.x.outer * s.x.length * (s.x.inner / 4 + 3));
    s.outers = divide_up(s.x.outer, divide_up(wanted, blocks));
    call->runtime->parallel(blocks * divide_up(s.x.outer, s.outers), scan_block, &s);
}
