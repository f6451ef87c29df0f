/* result[outer, index[outer, i, inner], inner] += updates[outer, i, inner], starting from zeros.

   A task owns a block of the result. It clears the block, and while that is still in the cache,
   goes through the indices and adds those that land in it. So every sum is in the order of i.
   library.py defines INDEX, the indices' type.

   A sum in float loses digits as it grows: after a million equal terms it is 1% off. So a row's sum
   moves into a "long sum" of doubles each time it has FEW_TERMS terms. Where each column has its
   own indices, a long axis adds up in doubles throughout. */
#include "operand.h"

enum { BLOCK_COLUMNS = 1024, BLOCK_BYTES = 256 << 10, FEW_TERMS = 512 };

typedef struct {
    const mg_call *call;
    int64_t length; /* Of the result's middle axis. */
    lines updates, index;
    int64_t whole_rows;  /* Whether one index serves all of `inner`, as in an embedding. */
    int64_t may_be_long; /* Whether a sum in float may have more than FEW_TERMS. */
    int64_t outers, rows, columns; /* The size of a task's block. */
} scatter;

MG_INLINE int64_t clipped(int64_t index, int64_t length) {
    return least(most(index, 0), length - 1);
}

/* A row's terms since it last moved to a long sum, and the number of that sum, from 1. */
typedef struct {
    int32_t terms, long_sum;
} tally;

static void scatter_block(const void *context, int64_t task) {
    const scatter *s = context;
    int64_t inner = s->updates.inner, length = s->length;
    int64_t j0 = take_digit(&task, divide_up(inner, s->columns)) * s->columns;
    int64_t top = take_digit(&task, divide_up(length, s->rows)) * s->rows;
    int64_t columns = least(s->columns, inner - j0), rows = least(s->rows, length - top);
    int64_t pitch = CONVERTS ? columns : inner;
    /* Whole rows lie end to end, and are cleared and stored as one. */
    int64_t spans = columns == inner ? 1 : rows, span = rows * columns / spans;

    /* The scratch memory holds the long sums, the others if they are converted, and the tallies. */
    int64_t most_long = s->whole_rows ? least(rows, s->updates.length / FEW_TERMS) : rows;
    size_t long_bytes = s->may_be_long ? round_up(most_long * columns * sizeof(double), 64) : 0;
    size_t sum_bytes = CONVERTS ? rows * columns * sizeof(number) : 0;
    size_t tally_bytes = s->may_be_long && s->whole_rows ? rows * sizeof(tally) : 0;
    size_t bytes = long_bytes + sum_bytes + tally_bytes;
    char *scratch = NULL;
    if (bytes && !(scratch = s->call->runtime->scratch(s->call, 0, bytes))) return;
    double *long_sums = (double *)scratch;
    tally *tallies = tally_bytes ? (tally *)(scratch + long_bytes + sum_bytes) : NULL;

    place from[BLOCK_COLUMNS], at[BLOCK_COLUMNS];
    list_places(from, axis_of(s->call, s->updates.inner_axis), j0, columns, 0);
    if (!s->whole_rows) list_places(at, axis_of(s->call, s->index.inner_axis), j0, columns, 0);

    int64_t end = least(s->updates.outer, (task + 1) * s->outers);
    for (int64_t outer = task * s->outers; outer < end; outer++) {
        stored *result = (stored *)s->call->data[2] + (outer * length + top) * inner + j0;
        number *sums = CONVERTS ? (number *)(scratch + long_bytes) : (number *)result;
        for (int64_t i = 0; i < spans; i++)
            __builtin_memset(sums + i * pitch, 0, span * sizeof *sums);
        const stored *updates = (const stored *)s->call->data[0];
        updates += offset_of(axis_of(s->call, s->updates.outer_axis), outer);
        const INDEX *index = (const INDEX *)s->call->data[1];
        index += offset_of(axis_of(s->call, s->index.outer_axis), outer);
        int64_t long_rows = s->may_be_long && !s->whole_rows ? rows : 0; /* In use so far. */
        if (long_bytes) __builtin_memset(long_sums, 0, long_bytes);
        if (tallies) __builtin_memset(tallies, 0, tally_bytes);

        for (int64_t i = 0; i < s->updates.length;
             i++, updates += s->updates.stride, index += s->index.stride) {
            if (!s->whole_rows) {
                for (int64_t j = 0; j < columns; j++) {
                    uint64_t row = clipped(index[at[j].offset], length) - top;
                    if (row >= (uint64_t)rows) continue;
                    if (long_rows) long_sums[row * columns + j] += LOAD(updates[from[j].offset]);
                    else sums[row * pitch + j] += LOAD(updates[from[j].offset]);
                }
                continue;
            }
            uint64_t row = clipped(*index, length) - top;
            if (row >= (uint64_t)rows) continue;
            number *sum = sums + row * pitch;
            for (int64_t j = 0; j < columns; j += from[j].run)
                add_numbers(sum + j, updates + from[j].offset, from[j].run);
            if (!tallies || ++tallies[row].terms < FEW_TERMS) continue;
            if (!tallies[row].long_sum) tallies[row].long_sum = ++long_rows;
            double *long_sum = long_sums + (tallies[row].long_sum - 1) * columns;
            for (int64_t j = 0; j < columns; j++) long_sum[j] += sum[j], sum[j] = 0;
            tallies[row].terms = 0;
        }

        for (int64_t row = 0; long_rows && row < rows; row++) {
            int64_t nth = tallies ? tallies[row].long_sum - 1 : row;
            for (int64_t j = 0; nth >= 0 && j < columns; j++)
                sums[row * pitch + j] += long_sums[nth * columns + j];
        }
        for (int64_t i = 0; CONVERTS && i < spans; i++)
            store_numbers(result + i * inner, sums + i * pitch, span);
    }
}

void step(const mg_call *call) {
    const scatter_add_arguments *is = (const scatter_add_arguments *)call->args;
    scatter s = {.call = call, .length = is->length, .updates = is->updates, .index = is->index};
    const axis *of_index = axis_of(call, s.index.inner_axis);
    s.whole_rows = of_index->count == 1 && of_index->factors[0].stride == 0;
    s.may_be_long = _Generic((number)0, float: s.updates.length > FEW_TERMS, default: 0);

    double per_line = s.length / 8.0 + s.updates.length * (s.whole_rows ? 0.25 : 2);
    int64_t wanted = tasks_for(call, per_line * s.updates.outer * s.updates.inner);
    int64_t cuts = divide_up(least(wanted, call->runtime->threads), s.updates.outer);
    int64_t across = most(divide_up(s.updates.inner, BLOCK_COLUMNS), s.whole_rows ? 1 : cuts);
    s.columns = round_up(divide_up(s.updates.inner, across), 16);
    across = divide_up(s.updates.inner, s.columns);
    /* Each cut between rows reads the indices once more, which is cheap only beside long rows. */
    int64_t width = least(s.columns, s.updates.inner), down = 1;
    int64_t for_cache = s.length * width * sizeof(number) / BLOCK_BYTES;
    if (s.whole_rows && width >= 8) down = most(cuts / across, least(for_cache, width / 8));
    s.rows = divide_up(s.length, most(down, 1));
    int64_t blocks = across * divide_up(s.length, s.rows);
    s.outers = divide_up(s.updates.outer, divide_up(wanted, blocks));
    call->runtime->parallel(blocks * divide_up(s.updates.outer, s.outers), scatter_block, &s);
}
