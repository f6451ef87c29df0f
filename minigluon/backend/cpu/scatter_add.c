/* result[outer, index[outer, i, inner], inner] += updates[outer, i, inner], starting from zeros.

   A task owns a block of the result. It clears the block, and while that is still in the cache,
   goes through the indices and adds those that land in it. So every sum is in the order of i.
   library.py defines INDEX, the indices' type. */
#include "lines.h"

enum { BLOCK_COLUMNS = 1024, BLOCK_BYTES = 256 << 10 };

typedef struct {
    const mg_call *call;
    extents size;   /* Of the updates. */
    int64_t length; /* Of the result's middle axis. */
    lines updates, index;
    int64_t whole_rows; /* Whether one index serves all of `inner`, as in an embedding. */
    int64_t outers, rows, columns; /* The size of a task's block. */
} scatter;

MG_INLINE int64_t clipped(int64_t index, int64_t length) {
    return least(most(index, 0), length - 1);
}

static void scatter_block(const void *context, int64_t task) {
    const scatter *s = context;
    int64_t inner = s->size.inner, length = s->length;
    int64_t j0 = take_digit(&task, divide_up(inner, s->columns)) * s->columns;
    int64_t top = take_digit(&task, divide_up(length, s->rows)) * s->rows;
    int64_t columns = least(s->columns, inner - j0), rows = least(s->rows, length - top);
    int64_t pitch = CONVERTS ? columns : inner;
    /* Whole rows lie end to end, and are cleared and stored as one. */
    int64_t spans = columns == inner ? 1 : rows, span = rows * columns / spans;
    number *sums = NULL;
    if (CONVERTS && !(sums = s->call->runtime->scratch(s->call, 0, rows * columns * sizeof *sums)))
        return;
    place from[BLOCK_COLUMNS], at[BLOCK_COLUMNS];
    list_places(from, s->updates.inner, j0, columns, 0);
    if (!s->whole_rows) list_places(at, s->index.inner, j0, columns, 0);

    int64_t end = least(s->size.outer, (task + 1) * s->outers);
    for (int64_t outer = task * s->outers; outer < end; outer++) {
        stored *result = (stored *)s->call->data[2] + (outer * length + top) * inner + j0;
        if (!CONVERTS) sums = (number *)result;
        for (int64_t i = 0; i < spans; i++)
            __builtin_memset(sums + i * pitch, 0, span * sizeof *sums);
        const stored *updates = (const stored *)s->updates.data;
        updates += offset_of(s->updates.outer, outer);
        const INDEX *index = (const INDEX *)s->index.data + offset_of(s->index.outer, outer);
        for (int64_t i = 0; i < s->size.length;
             i++, updates += s->updates.stride, index += s->index.stride) {
            if (s->whole_rows) {
                uint64_t row = clipped(*index, length) - top;
                for (int64_t j = 0; row < (uint64_t)rows && j < columns; j += from[j].run)
                    add_numbers(sums + row * pitch + j, updates + from[j].offset, from[j].run);
                continue;
            }
            for (int64_t j = 0; j < columns; j++) {
                uint64_t row = clipped(index[at[j].offset], length) - top;
                if (row < (uint64_t)rows) sums[row * pitch + j] += LOAD(updates[from[j].offset]);
            }
        }
        for (int64_t i = 0; CONVERTS && i < spans; i++)
            store_numbers(result + i * inner, sums + i * pitch, span);
    }
}

void step(const mg_call *call) {
    const int64_t *args = call->args + 4;
    scatter s = {.call = call, .size = *(const extents *)call->args, .length = call->args[3]};
    s.updates = next_lines(call->data[0], &args);
    s.index = next_lines(call->data[1], &args);
    s.whole_rows = s.index.inner->count == 1 && s.index.inner->factors[0].stride == 0;

    double per_line = s.length / 8.0 + s.size.length * (s.whole_rows ? 0.25 : 2);
    int64_t wanted = tasks_for(call, per_line * s.size.outer * s.size.inner);
    int64_t cuts = divide_up(least(wanted, call->runtime->threads), s.size.outer);
    int64_t across = most(divide_up(s.size.inner, BLOCK_COLUMNS), s.whole_rows ? 1 : cuts);
    s.columns = round_up(divide_up(s.size.inner, across), 16);
    across = divide_up(s.size.inner, s.columns);
    /* Each cut between rows reads the indices once more, which is cheap only beside long rows. */
    int64_t width = least(s.columns, s.size.inner), down = 1;
    int64_t for_cache = s.length * width * sizeof(number) / BLOCK_BYTES;
    if (s.whole_rows && width >= 8) down = most(cuts / across, least(for_cache, width / 8));
    s.rows = divide_up(s.length, most(down, 1));
    int64_t blocks = across * divide_up(s.length, s.rows);
    s.outers = divide_up(s.size.outer, divide_up(wanted, blocks));
    call->runtime->parallel(blocks * divide_up(s.size.outer, s.outers), scatter_block, &s);
}
