/* The stable order of each line along the middle axis of (outer, length, inner).

   Each element becomes an unsigned key that sorts as it should. Short lines are then ranked by
   counting, and long ones sorted a byte at a time, from the lowest. */
#include "operand.h"

enum { SHORT = 96, IS_FLOAT = _Generic((number)0, float: 1, double: 1, default: 0) };
typedef BITS key;

typedef struct {
    key key;
    int64_t position;
} entry;

typedef struct {
    const mg_call *call;
    argsort_arguments is;
    int64_t block; /* Lines in a task. */
} sort;

MG_INLINE key key_of(number x) {
    const key sign = (key)1 << (8 * sizeof(key) - 1);
    union { number value; key bits; } both = {x + 0}; /* The sum turns -0 into 0. */
    if (!IS_FLOAT) return both.bits ^ sign;
    return x != x ? ~(key)0 : both.bits ^ (-(key)(both.bits >= sign) | sign);
}

/* An element's place is the number of those that go before it. This has no branch to mispredict. */
static void rank(int64_t *order, int64_t stride, const entry *entries, int length) {
    key keys[SHORT + LANES];
    int padded = round_up(length, LANES);
    for (int i = 0; i < padded; i++) keys[i] = i < length ? entries[i].key : ~(key)0;
    for (int i = 0; i < length; i++) {
        int before = 0;
#pragma omp simd reduction(+ : before)
        for (int j = 0; j < padded; j++)
            before += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
        order[before * stride] = i;
    }
}

static void sort_by_bytes(int64_t *order, int64_t stride, entry *entries, entry *spare,
                          int64_t length) {
    key differences = 0;
    for (int64_t i = 0; i < length; i++) differences |= entries[i].key ^ entries[0].key;
    for (unsigned shift = 0; shift < 8 * sizeof(key); shift += 8) {
        if (!(differences >> shift & 255)) continue;
        int64_t next[256] = {0};
        for (int64_t i = 0; i < length; i++) next[entries[i].key >> shift & 255]++;
        for (int64_t byte = 0, start = 0; byte < 256; byte++) {
            int64_t count = next[byte];
            next[byte] = start, start += count;
        }
        for (int64_t i = 0; i < length; i++)
            spare[next[entries[i].key >> shift & 255]++] = entries[i];
        entry *sorted = spare;
        spare = entries, entries = sorted;
    }
    for (int64_t i = 0; i < length; i++) order[i * stride] = entries[i].position;
}

static void sort_lines(const void *context, int64_t task) {
    const sort *s = context;
    int64_t length = s->is.x.length, inner = s->is.x.inner;
    entry *entries = s->call->runtime->scratch(s->call, 0, 2 * length * sizeof *entries);
    if (!entries) return;
    int64_t end = least(s->is.x.outer * inner, (task + 1) * s->block);
    for (int64_t line = task * s->block; line < end; line++) {
        int64_t outer = line / inner, j = line % inner;
        const stored *x = (const stored *)s->call->data[0];
        x += offset_of(axis_of(s->call, s->is.x.outer_axis), outer);
        x += offset_of(axis_of(s->call, s->is.x.inner_axis), j);
        for (int64_t i = 0; i < length; i++)
            entries[i] = (entry){key_of(LOAD(x[i * s->is.x.stride])) ^ -(key)s->is.descending, i};
        int64_t *order = (int64_t *)s->call->data[1] + outer * length * inner + j;
        if (length <= SHORT)
            rank(order, inner, entries, length);
        else
            sort_by_bytes(order, inner, entries, entries + length, length);
    }
}

void step(const mg_call *call) {
    sort s = {.call = call, .is = *(const argsort_arguments *)call->args};
    int64_t count = s.is.x.outer * s.is.x.inner;
    s.block = divide_up(count, tasks_for(call, 30.0 * count * s.is.x.length));
    call->runtime->parallel(divide_up(count, s.block), sort_lines, &s);
}
