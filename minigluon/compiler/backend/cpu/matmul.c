/* The step of any matrix product. */
#define MAY_PAIR /* See pairs.h. Winograd's points, by contrast, are not bfloat16. */
#include "matmul.h"

enum { MOST_ROWS_FOR_A_MEMO = 1024 }; /* Beside more rows, packing costs next to nothing. */

/* A task: one panel of b, for all of k. */
static void pack_for_memo(const void *context, int64_t task) {
    const product *p = context;
    int64_t first = take_digit(&task, divide_up(p->is.n, COLUMNS)) * COLUMNS;
    int64_t count = least(COLUMNS, p->is.n - first), padded = round_up(count, PADDING);
    const stored *b = p->b.data + offset_of(p->b.batch, task);
    place columns[COLUMNS], steps[SLICE];
    list_places(columns, p->b.columns, first, count, padded);
    for (int64_t k = 0; k < p->is.k; k += SLICE) {
        int64_t depth = least(SLICE, p->is.k - k);
        list_places(steps, p->b.rows, k, depth, 0);
        pack(panel_in_memo(p, task, first) + k * COLUMNS, COLUMNS, b, columns, padded, steps, depth);
    }
}

/* Give `p` the memo of its b, and return whether there is one. Narrow weights get none, since it
   would be larger than they are. */
static int takes_memo(product *p) {
    if (is_converted(B_FORMAT) || p->is.m > MOST_ROWS_FOR_A_MEMO) return 0;
    int64_t panels = p->is.batch * divide_up(p->is.n, COLUMNS);
    mg_recipe recipe = {.contents = (void **)&p->memo, .fill = pack_for_memo, .context = p};
    recipe.tasks = panels, recipe.bytes = panels * p->is.k * COLUMNS * sizeof(number);
    return (p->memo = recall_of(p, 0, recipe)) != NULL;
}

/* The transposed product has the same sums, in the same order. */
static product turned(product p) {
    product other = p;
    other.a = transposed(p.b), other.b = transposed(p.a), other.c = transposed(p.c);
    other.is.m = p.is.n, other.is.n = p.is.m, other.is.packs_a = 0;
    return other;
}

void step(const mg_call *call) {
    product p = product_of(call, (const matmul_arguments *)call->args);
    if (!takes_memo(&p) && p.is.turns) {
        product other = turned(p);
        if (takes_memo(&other)) p = other;
    }
    take_epilogue(&p);
    multiply_blocks(&p);
    if (p.memo) call->runtime->put_back(p.memo);
}
