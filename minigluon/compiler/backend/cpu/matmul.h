/* c = a b, for (batch, m, k) by (batch, k, n), where each axis of each operand has any factors.

   There are four loops, each in a function of its own, from the outside in:

   - multiply_block: a task owns a block of c, and walks k a slice at a time.
   - multiply_slice: the slice of b is packed into panels, which stay in the second cache.
   - multiply_strip: a strip of a is taken a few rows at a time, which stay in the first cache.
   - multiply_rows (tiles.h): those rows and each panel give one tile of c, summed in registers.

   The rows of a are read through a list of offsets, so they seldom need packing: not even when
   they are a convolution's windows.

   In prediction, weights are packed once and for all, into a memo (memos.h).

   The order of each sum follows from the slices and parts of k, which follow from the shape. */
#pragma once
#include "contract.h"
#include "tiles.h"

enum { STRIP_ROWS = 48, BLOCK_ROWS = 1056, SLICE = 320 };
enum { FEW_COLUMNS = 128, LARGE = 1 << 16, LEAST_MEMO_BYTES = 32 << 10 };
enum { STRIP_WIDTH = LANES > 8 ? LANES : 8 }; /* Of a panel of a, where a is packed. */
/* Processors with the widest vectors have a second cache of a megabyte or more. */
enum { BLOCK_COLUMNS = (VECTOR_BYTES == 64 ? 2048 : 1024) / sizeof(number) };
enum { PADDING = LANES > 4 ? LANES : 4 };

typedef struct {
    const mg_call *call;
    matmul_arguments is;
    matrix a, b, c;
    int64_t items, rows, columns; /* The size of a task's block. */
    int64_t depth, part_depth;    /* The length of a slice and of a part. */
    number *partial;              /* [parts][batch][m][n, padded], if there are parts. */
    number *memo;                 /* [batch][panel][k][column], if b has one. */
    const mg_epilogue *epilogue;  /* If not NULL, it gets the final sums, and c does not. */
} product;

/* library.py defines the operands' formats. Where they are the result's, one `pack` serves. */
PACKER(pack_narrow_a, A_FORMAT)
PACKER(pack_narrow_b, B_FORMAT)
#define pack_a (A_FORMAT == FORMAT ? pack : pack_narrow_a)
#define pack_b (B_FORMAT == FORMAT ? pack : pack_narrow_b)

/* Take the call's epilogue, if it has one, and the rows of c are the ones that it expects. */
static void take_epilogue(product *p) {
    if (!p->call->epilogue || p->c.columns->factors[0].stride != 1) return;
    p->epilogue = p->call->epilogue, p->call->epilogue->is_taken = 1;
}

static void run_epilogue(const product *p, mg_block block) {
    mg_call call = p->epilogue->call;
    call.block = &block;
    p->epilogue->step(&call);
}

/* `multiply_rows` on a b that lies in place. Its last vector moves back, to end where b does. */
static void multiply_rows_in_place(tile_rows *t, int64_t rows, const number *b, int64_t count,
                                   const place *columns) {
    int64_t whole = count / LANES * LANES, last = count - LANES;
    multiply_rows(t, rows, b, whole, columns);
    if (whole == count) return;
    for (int64_t row = 0; row < ROWS; row++) t->sums[row] += whole;
    multiply_rows(t, rows, b + last, LANES, columns ? columns + last : NULL);
}

/* What a task knows as it works on its block of c. */
typedef struct {
    int64_t i0, j0, rows, columns; /* The block's corner and size. */
    int packs_a, packs_b;
    number *strip, *panels; /* Where they are packed, or the slice is in the memo. */
    number *sums;           /* Where sums wait for the next slice, or for the other parts. */
    int64_t pitch;          /* Between the rows of `sums`. */
    int sums_wait;          /* If not, `sums` has room for just one strip. */
    int64_t item;           /* The current item of the batch, */
    const void *a, *b;
    stored *c;
    int64_t k, depth;       /* the start and the length of the current slice, */
    const place *final;     /* and c_columns if that slice completes the sums. */
    /* Offsets, which are listed anew only for another slice or strip. */
    int64_t listed_k, listed_i;
    place a_steps[SLICE], b_steps[SLICE], strip_steps[SLICE];
    place a_rows[STRIP_ROWS], c_rows[STRIP_ROWS];
    place b_columns[BLOCK_COLUMNS], c_columns[BLOCK_COLUMNS];
} worker;

/* Multiply the strip that starts at the block's row `i` by the current slice of b. */
MG_INLINE void multiply_strip(const product *p, worker *w, tile_rows *t, int64_t i) {
    int64_t height = least(STRIP_ROWS, w->rows - i), padded = round_up(height, 4);
    if (w->listed_i != i) {
        list_places(w->a_rows, p->a.rows, w->i0 + i, height, padded);
        list_places(w->c_rows, p->c.rows, w->i0 + i, height, 0);
        w->listed_i = i;
    }
    if (w->packs_a) pack_a(w->strip, STRIP_WIDTH, w->a, w->a_rows, padded, w->a_steps, w->depth);
    if (IN_PAIRS) pair_up(w->strip, STRIP_WIDTH, padded, w->depth);
    number *sums = w->sums + (w->sums_wait ? i * w->pitch : 0);
    const place *final = p->epilogue ? NULL : w->final;
    for (int64_t top = 0, count; top < height; top += count) {
        count = tile_height(height - top);
        for (int64_t r = 0; r < ROWS; r++) {
            int64_t row = top + least(r, count - 1), lane = row % STRIP_WIDTH;
            if (w->packs_a)
                t->a[r] = w->strip + (row - lane) * w->depth + lane;
            else
                t->a[r] = (const number *)w->a + w->a_rows[row].offset;
            t->sums[r] = sums + (w->sums_wait || p->epilogue ? row : row - top) * w->pitch;
            t->result[r] = (number *)(w->c + w->c_rows[row].offset);
        }
        if (w->packs_b || p->memo)
            multiply_rows(t, count, w->panels, w->columns, final);
        else
            multiply_rows_in_place(t, count, (const number *)w->b + w->k * t->pitch + w->j0,
                                   w->columns, final);
    }
    if (p->epilogue && w->final)
        run_epilogue(p, (mg_block){(const float *)sums, w->pitch, w->item * p->is.m + w->i0 + i,
                                   height, w->j0, w->j0 + w->columns});
}

/* Add the products of the current slice to the whole block. */
MG_INLINE void multiply_slice(const product *p, worker *w, tile_rows *t) {
    t->depth = IN_PAIRS ? divide_up(w->depth, 2) : w->depth;
    if (w->listed_k != w->k) {
        list_places(w->a_steps, p->a.columns, w->k, w->depth, 0);
        if (w->packs_b) list_places(w->b_steps, p->b.rows, w->k, w->depth, 0);
        w->listed_k = w->k;
    }
    /* With few columns, a row of a large `a` is used up before the next one comes from memory. */
    int waits = p->is.n <= FEW_COLUMNS && p->is.m * p->is.k >= LARGE;
    int are_runs = !w->packs_a && w->a_steps[0].run >= w->depth;
    t->ahead = waits && are_runs ? ROWS * p->a.rows->factors[0].stride : 0;
    t->steps = w->packs_a ? w->strip_steps : w->a_steps;
    if (w->packs_b) {
        int64_t padded = round_up(w->columns, PADDING);
        pack_b(w->panels, COLUMNS, w->b, w->b_columns, padded, w->b_steps, w->depth);
        if (IN_PAIRS) pair_up(w->panels, COLUMNS, padded, w->depth);
        t->pitch = COLUMNS, t->panel_pitch = w->depth;
    } else if (p->memo) {
        t->pitch = COLUMNS, t->panel_pitch = p->is.k;
        fetch_meanwhile(t, w->panels + w->depth * COLUMNS, w->rows, COLUMNS);
    } else {
        t->pitch = p->is.b_pitch, t->panel_pitch = 1;
    }
    for (int64_t i = 0; i < w->rows; i += STRIP_ROWS) multiply_strip(p, w, t, i);
}

/* Find scratch memory and list the columns, for a block that sums `length` terms.
   Return 0 if there is no memory. */
MG_INLINE int prepare_block(const product *p, worker *w, int64_t length) {
    w->packs_a = is_converted(A_FORMAT) || p->is.packs_a;
    int is_too_ragged = p->epilogue ? w->columns % LANES != 0 : w->columns < LANES;
    w->packs_b = !p->memo && (!p->is.b_pitch || is_too_ragged);
    w->sums_wait = p->partial || length > p->depth;
    int64_t width = round_up(w->columns, COLUMNS), sum_room = 0;
    if (p->partial) {
        w->pitch = round_up(p->is.n, COLUMNS);
    } else {
        w->pitch = width + COLUMNS; /* An odd pitch spreads the rows over the cache. */
        sum_room = (w->sums_wait ? w->rows : STRIP_ROWS) * w->pitch;
    }
    int64_t room = (width + STRIP_ROWS) * p->depth + sum_room;
    w->panels = p->call->runtime->scratch(p->call, 0, room * sizeof(number));
    if (!w->panels) return 0;
    w->strip = w->panels + width * p->depth;
    w->sums = w->strip + STRIP_ROWS * p->depth;

    w->listed_k = w->listed_i = -1;
    list_places(w->c_columns, p->c.columns, w->j0, w->columns, 0);
    if (w->packs_b)
        list_places(w->b_columns, p->b.columns, w->j0, w->columns, round_up(w->columns, PADDING));
    if (w->packs_a)
        for (int64_t k = 0; k < p->depth; k++) w->strip_steps[k].offset = STRIP_WIDTH * k;
    return 1;
}

MG_INLINE number *panel_in_memo(const product *p, int64_t item, int64_t column) {
    return p->memo + (item * round_up(p->is.n, COLUMNS) + column) * p->is.k;
}

/* A task: one part of the sums of one block, for a few items of the batch. */
static void multiply_block(const void *context, int64_t task) {
    const product *p = context;
    const matmul_arguments *is = &p->is;
    worker w;
    w.j0 = take_digit(&task, divide_up(is->n, p->columns)) * p->columns;
    w.i0 = take_digit(&task, divide_up(is->m, p->rows)) * p->rows;
    w.columns = least(p->columns, is->n - w.j0), w.rows = least(p->rows, is->m - w.i0);
    int64_t part = take_digit(&task, is->parts), item0 = task * p->items;
    int64_t k0 = part * p->part_depth, k1 = least(is->k, k0 + p->part_depth);
    if (!prepare_block(p, &w, k1 - k0)) return;

    tile_rows t = {0};
    for (int64_t item = item0; item < least(is->batch, item0 + p->items); item++) {
        w.item = item;
        w.a = element_at(A_FORMAT, p->a.data, offset_of(p->a.batch, item));
        w.b = element_at(B_FORMAT, p->b.data, offset_of(p->b.batch, item));
        w.c = p->c.data + offset_of(p->c.batch, item);
        if (p->partial)
            w.sums = p->partial + ((part * is->batch + item) * is->m + w.i0) * w.pitch + w.j0;
        for (w.k = k0; w.k < k1; w.k += p->depth) {
            w.depth = least(p->depth, k1 - w.k), t.adds = w.k > k0;
            w.final = !p->partial && w.k + w.depth == k1 ? w.c_columns : NULL;
            if (p->memo) w.panels = panel_in_memo(p, item, w.j0) + w.k * COLUMNS;
            multiply_slice(p, &w, &t);
        }
    }
}

/* Add up the parts, in order, for a strip of c. */
static void add_parts(const void *context, int64_t task) {
    const product *p = context;
    const matmul_arguments *is = &p->is;
    int64_t i0 = take_digit(&task, divide_up(is->m, STRIP_ROWS)) * STRIP_ROWS;
    int64_t pitch = round_up(is->n, COLUMNS), part_size = is->batch * is->m * pitch;
    stored *c = p->c.data + offset_of(p->c.batch, task);
    for (int64_t j0 = 0; j0 < is->n; j0 += BLOCK_COLUMNS) {
        int64_t count = least(BLOCK_COLUMNS, is->n - j0);
        place columns[BLOCK_COLUMNS];
        list_places(columns, p->c.columns, j0, count, 0);
        for (int64_t i = i0; i < least(is->m, i0 + STRIP_ROWS); i++) {
            number *sums = p->partial + (task * is->m + i) * pitch + j0;
            for (int64_t part = 1; part < is->parts; part++)
                for (int64_t j = 0; j < count; j += LANES)
                    *(vector *)(sums + j) += *(const vector *)(sums + part * part_size + j);
            number *result = (number *)(c + offset_of(p->c.rows, i));
            if (p->epilogue)
                run_epilogue(p, (mg_block){(float *)sums, 0, task * is->m + i, 1, j0, j0 + count});
            else
                store_rows(&result, &sums, 1, columns, 0, count);
        }
    }
}

/* Size the blocks for the caches, then cut them until the threads can share them evenly. Return
   how many there are. A cut between rows packs b twice, and one between columns reads a twice. */
static int64_t choose_blocks(product *p) {
    const matmul_arguments *is = &p->is;
    int64_t threads = p->call->runtime->threads;
    double sums = (double)is->batch * is->m * round_up(is->n, LANES);
    int64_t wanted = tasks_for(p->call, sums * (is->k + 8) / (2 * LANES));
    int64_t across = divide_up(is->n, BLOCK_COLUMNS), down = divide_up(is->m, BLOCK_ROWS), blocks;
    if (p->memo) across = divide_up(is->n, COLUMNS); /* So that tasks read it in order. */
    for (;;) {
        p->columns = round_up(divide_up(is->n, across), COLUMNS);
        p->rows = round_up(divide_up(is->m, down), ROWS);
        blocks = divide_up(is->n, p->columns) * divide_up(is->m, p->rows) * is->parts;
        int64_t all = blocks * is->batch;
        if (all >= wanted || all % threads == 0) break;
        int narrower = p->columns > COLUMNS, shorter = p->rows > 2 * ROWS;
        if (narrower && (!shorter || p->columns * (is->packs_a ? 1 : 2) >= p->rows))
            across++;
        else if (shorter)
            down++;
        else
            break;
    }
    p->items = divide_up(is->batch, divide_up(wanted, blocks));
    return blocks * divide_up(is->batch, p->items);
}

/* Return the memo of p->b that `recipe` fills, or NULL. Routines differ in their `kind` of memo. */
static void *recall_of(const product *p, int64_t kind, mg_recipe recipe) {
    if (recipe.bytes < LEAST_MEMO_BYTES) return NULL;
    const axis *axes[] = {p->b.batch, p->b.rows, p->b.columns};
    int64_t key[7 + 2 * (axes[0]->count + axes[1]->count + axes[2]->count)], *end = key + 4;
    key[0] = (intptr_t)p->b.data, key[1] = kind, key[2] = sizeof(number), key[3] = LANES;
    for (int i = 0; i < 3; i++) {
        __builtin_memcpy(end, axes[i], (1 + 2 * axes[i]->count) * sizeof *key);
        end += 1 + 2 * axes[i]->count;
    }
    recipe.operand = p->b.data, recipe.key = key, recipe.key_bytes = sizeof key;
    return p->call->runtime->recall(&recipe);
}

static product product_of(const mg_call *call, const matmul_arguments *is) {
    product p = {.call = call, .is = *is, .c = matrix_of(call, 2, is->c)};
    p.a = matrix_of(call, is->swapped, is->a);
    p.b = matrix_of(call, !is->swapped, is->b);
    p.part_depth = round_up(divide_up(p.is.k, p.is.parts), 16);
    p.depth = round_up(divide_up(p.part_depth, divide_up(p.part_depth, SLICE)), 16);
    return p;
}

/* Return 0 if there is no memory for the parts' sums. */
static int find_room_for_parts(product *p) {
    if (p->is.parts == 1) return 1;
    int64_t size = p->is.parts * p->is.batch * p->is.m * round_up(p->is.n, COLUMNS);
    return (p->partial = p->call->runtime->scratch(p->call, 1, size * sizeof(number))) != NULL;
}

static void add_any_parts(const product *p) {
    if (p->partial)
        p->call->runtime->parallel(p->is.batch * divide_up(p->is.m, STRIP_ROWS), add_parts, p);
}

static void multiply_blocks(product *p) {
    if (!find_room_for_parts(p)) return;
    p->call->runtime->parallel(choose_blocks(p), multiply_block, p);
    add_any_parts(p);
}
