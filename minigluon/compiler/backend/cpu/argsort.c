/* The stable order of each line along the middle axis of (outer, length, inner), or its start.

   Each element becomes an unsigned key that sorts as it should. Short lines are then ranked by
   counting, and long ones sorted a byte at a time, from the lowest. Where only a small part of
   the order is wanted, a heap selects it, and most elements are passed over a block at a time. */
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
static void rank(int64_t *order, int64_t stride, int64_t count, const entry *entries, int length) {
    key keys[SHORT + LANES];
    int padded = round_up(length, LANES);
    for (int i = 0; i < padded; i++) keys[i] = i < length ? entries[i].key : ~(key)0;
    for (int i = 0; i < length; i++) {
        int before = 0;
#pragma omp simd reduction(+ : before)
        for (int j = 0; j < padded; j++)
            before += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
        if (before < count) order[before * stride] = i;
    }
}

static void sort_by_bytes(int64_t *order, int64_t stride, int64_t count, entry *entries,
                          entry *spare, int64_t length) {
    key differences = 0;
    for (int64_t i = 0; i < length; i++) differences |= entries[i].key ^ entries[0].key;
    for (unsigned shift = 0; shift < 8 * sizeof(key); shift += 8) {
        if (!(differences >> shift & 255)) continue;
        int64_t next[256] = {0};
        for (int64_t i = 0; i < length; i++) next[entries[i].key >> shift & 255]++;
        for (int64_t byte = 0, start = 0; byte < 256; byte++) {
            int64_t found = next[byte];
            next[byte] = start, start += found;
        }
        for (int64_t i = 0; i < length; i++)
            spare[next[entries[i].key >> shift & 255]++] = entries[i];
        entry *sorted = spare;
        spare = entries, entries = sorted;
    }
    for (int64_t i = 0; i < count; i++) order[i * stride] = entries[i].position;
}

MG_INLINE int goes_after(entry a, entry b) {
    return (a.key > b.key) | ((a.key == b.key) & (a.position > b.position));
}

/* Put `added` in the gap at `at`, in a heap that has on top the entry that goes last. */
static void sift_down(entry *heap, int64_t size, int64_t at, entry added) {
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && goes_after(heap[child + 1], heap[child]);
        if (!goes_after(heap[child], added)) break;
        heap[at] = heap[child];
    }
    heap[at] = added;
}

static void select_first(int64_t *order, entry *heap, const stored *x,
                         const argsort_arguments *is) {
    enum { BLOCK = 4 * LANES };
    const int64_t count = is->count, length = is->x.length, stride = is->x.stride;
    const key flip = -(key)is->descending;
    for (int64_t i = count - 1; i >= 0; i--)
        sift_down(heap, count, i, (entry){key_of(LOAD(x[i * stride])) ^ flip, i});
    for (int64_t first = count; first < length; first += BLOCK) {
        int64_t size = least(BLOCK, length - first);
        number numbers[BLOCK];
        load_numbers(numbers, FORMAT, x + first * stride, stride, size);
        for (int64_t i = size; i < BLOCK; i++) numbers[i] = numbers[0];
        /* A later element loses a tie. */
        key keys[BLOCK], last = heap[0].key, any_wins = 0;
#pragma omp simd reduction(| : any_wins)
        for (int i = 0; i < BLOCK; i++) {
            keys[i] = key_of(numbers[i]) ^ flip;
            any_wins |= keys[i] < last;
        }
        for (int64_t i = 0; any_wins && i < size; i++)
            if (keys[i] < heap[0].key) sift_down(heap, count, 0, (entry){keys[i], first + i});
    }
    for (int64_t size = count - 1; size >= 0; size--) {
        order[size * is->x.inner] = heap[0].position;
        sift_down(heap, size, 0, heap[size]);
    }
}

MG_INLINE int selects(const argsort_arguments *is) { return is->count <= is->x.length / 20; }

static void sort_lines(const void *context, int64_t task) {
    const sort *s = context;
    int64_t length = s->is.x.length, inner = s->is.x.inner, count = s->is.count;
    int64_t room = selects(&s->is) ? count : 2 * length;
    entry *entries = s->call->runtime->scratch(s->call, 0, room * sizeof *entries);
    if (!entries) return;
    int64_t end = least(s->is.x.outer * inner, (task + 1) * s->block);
    for (int64_t line = task * s->block; line < end; line++) {
        int64_t outer = line / inner, j = line % inner;
        const stored *x = (const stored *)s->call->data[0];
        x += offset_of(axis_of(s->call, s->is.x.outer_axis), outer);
        x += offset_of(axis_of(s->call, s->is.x.inner_axis), j);
        int64_t *order = (int64_t *)s->call->data[1] + outer * count * inner + j;
        if (selects(&s->is)) {
            select_first(order, entries, x, &s->is);
            continue;
        }
        for (int64_t i = 0; i < length; i++)
            entries[i] = (entry){key_of(LOAD(x[i * s->is.x.stride])) ^ -(key)s->is.descending, i};
        if (length <= SHORT)
            rank(order, inner, count, entries, length);
        else
            sort_by_bytes(order, inner, count, entries, entries + length, length);
    }
}

void step(const mg_call *call) {
    sort s = {.call = call, .is = *(const argsort_arguments *)call->args};
    int64_t count = s.is.x.outer * s.is.x.inner;
    double work = (selects(&s.is) ? 2.0 : 30.0) * count * s.is.x.length;
    s.block = divide_up(count, tasks_for(call, work));
    call->runtime->parallel(divide_up(count, s.block), sort_lines, &s);
}
