/* y = x b, for (batch, k) by (batch, k, n). Each element of b is used once, so nothing is packed.

   library.py finds evenly spaced runs in b, along k (ALONG_K) or else along n; that axis then
   counts whole runs. It defines RUN_AT_LEAST, GATHERS where a run's elements are not neighbours,
   and the formats of x (A_FORMAT) and b. A run's last vector is moved back to end with the run, so
   that none reads past it.
   Depthwise convolutions come here, with an image's rows for runs. */
#include "contract.h"
#include "operand.h"

enum { WIDTH = RUN_AT_LEAST < LANES ? RUN_AT_LEAST : LANES };
enum { TOGETHER = 4, LISTED = 256 }; /* Independent sums hide the latency of an addition. */
typedef number piece VECTOR_OF(WIDTH);

typedef struct {
    matvec_arguments is;
    matrix x, b, y;
    int64_t units, items, block; /* A task has `block` of the `units`, for `items` of the batch. */
} product;

MG_INLINE piece gather(format f, const void *from, int64_t at, int64_t stride) {
    piece lanes = {0};
    UNROLL for (int lane = 0; lane < WIDTH; lane++)
        lanes[lane] = load_number(f, from, at + lane * stride);
    return lanes;
}

MG_INLINE piece load_b(const void *b, int64_t at, const matvec_arguments *is) {
    return GATHERS ? gather(B_FORMAT, b, at, is->b_stride) : LOAD_AS(piece, B_FORMAT, b, at);
}

#if ALONG_K

/* Add the products of one vector, at `k` in the runs that start at x and at each b[j] + run. */
MG_INLINE void add_products(piece *sums, const matvec_arguments *is, const void *x,
                            const void *const *b, int64_t run, int64_t k) {
    int64_t stride = is->stride;
    piece factor =
        stride == 1 ? LOAD_AS(piece, A_FORMAT, x, k) : gather(A_FORMAT, x, k * stride, stride);
    int64_t at = run + (GATHERS ? k * is->b_stride : k);
    UNROLL for (int j = 0; j < TOGETHER; j++) sums[j] += factor * load_b(b[j], at, is);
}

/* Add to `totals` the products over `count` runs, from `first` to `end` in each. */
OUT_OF_LINE void add_runs(number *totals, const matvec_arguments *is, const void *x,
                          const void *const *b, const place *x_runs, const place *b_runs,
                          int64_t count, int64_t first, int64_t end) {
    piece body[TOGETHER] = {0}, tail[TOGETHER] = {0};
    int64_t extra = (end - first) % WIDTH, last = end - WIDTH;
    for (int64_t r = 0; r < count; r++) {
        const void *run = element_at(A_FORMAT, x, x_runs[r].offset);
        for (int64_t k = first; k <= last; k += WIDTH)
            add_products(body, is, run, b, b_runs[r].offset, k);
        if (extra) add_products(tail, is, run, b, b_runs[r].offset, last);
    }
    UNROLL for (int j = 0; j < TOGETHER; j++) {
        piece whole = body[j], rest = tail[j];
        number sum = 0;
        UNROLL for (int lane = 0; lane < WIDTH; lane++) sum += whole[lane];
        for (int lane = WIDTH - extra; lane < WIDTH; lane++) sum += rest[lane]; /* The new lanes. */
        totals[j] += sum;
    }
}

/* A unit is TOGETHER columns, each one dot product with x. */
static int64_t count_units(const matvec_arguments *is) { return divide_up(is->n, TOGETHER); }

static void multiply_units(const product *p, int64_t item0, int64_t item1, int64_t first,
                           int64_t count) {
    enum { STRETCH = 4096 }; /* Summing in stretches keeps the rounding error of a long k small. */
    const matvec_arguments *is = &p->is;
    int64_t j0 = first * TOGETHER, columns = least(count * TOGETHER, is->n - j0);
    int64_t runs = most(1, least(LISTED, STRETCH / is->run));
    place x_runs[LISTED], b_runs[LISTED];
    place b_columns[LISTED * TOGETHER], y_columns[LISTED * TOGETHER];
    list_places(b_columns, p->b.columns, j0, columns, count * TOGETHER);
    list_places(y_columns, p->y.columns, j0, columns, 0);
    for (int64_t item = item0; item < item1; item++) {
        const void *x = element_at(A_FORMAT, p->x.data, offset_of(p->x.batch, item));
        const void *b = element_at(B_FORMAT, p->b.data, offset_of(p->b.batch, item));
        number totals[LISTED * TOGETHER];
        __builtin_memset(totals, 0, count * TOGETHER * sizeof *totals);
        for (int64_t r = 0; r < is->k; r += runs) {
            int64_t listed = least(runs, is->k - r);
            if (item == item0 || is->k > runs) {
                list_places(x_runs, p->x.columns, r, listed, 0);
                list_places(b_runs, p->b.rows, r, listed, 0);
            }
            for (int64_t j = 0; j < columns; j += TOGETHER) {
                const void *lines[TOGETHER];
                for (int i = 0; i < TOGETHER; i++)
                    lines[i] = element_at(B_FORMAT, b, b_columns[j + i].offset);
                for (int64_t k = 0; k < is->run; k += STRETCH)
                    add_runs(totals + j, is, x, lines, x_runs, b_runs, listed, k,
                             least(is->run, k + STRETCH));
            }
        }
        stored *y = p->y.data + offset_of(p->y.batch, item);
        for (int64_t j = 0; j < columns; j++) y[y_columns[j].offset] = STORE(totals[j]);
    }
}

#else

/* A unit is one vector of y: a weighted sum of b's rows. */
static int64_t count_units(const matvec_arguments *is) { return is->n * divide_up(is->run, WIDTH); }

static void multiply_units(const product *p, int64_t item0, int64_t item1, int64_t first,
                           int64_t count) {
    enum { SLICE = 16 }; /* So many rows of b stream in side by side. */
    const matvec_arguments *is = &p->is;
    int64_t per_run = divide_up(is->run, WIDTH), run0 = first / per_run;
    int64_t runs = (first + count - 1) / per_run - run0 + 1, b_at[LISTED], y_at[LISTED];
    place b_runs[LISTED], y_runs[LISTED], x_steps[SLICE], b_steps[SLICE];
    list_places(b_runs, p->b.columns, run0, runs, 0);
    list_places(y_runs, p->y.columns, run0, runs, 0);
    for (int64_t u = 0, r = 0, j = first % per_run * WIDTH; u < round_up(count, TOGETHER); u++) {
        int64_t start = least(j, is->run - WIDTH);
        b_at[u] = b_runs[r].offset + start * is->b_stride;
        y_at[u] = y_runs[r].offset + start * is->stride;
        if (u + 1 < count && (j += WIDTH) >= is->run) j = 0, r++;
    }
    for (int64_t item = item0; item < item1; item++) {
        const void *x = element_at(A_FORMAT, p->x.data, offset_of(p->x.batch, item));
        const void *b = element_at(B_FORMAT, p->b.data, offset_of(p->b.batch, item));
        piece totals[LISTED];
        for (int64_t k0 = 0; k0 < is->k; k0 += SLICE) {
            int64_t depth = least(SLICE, is->k - k0);
            if (item == item0 || is->k > SLICE) {
                list_places(x_steps, p->x.columns, k0, depth, 0);
                list_places(b_steps, p->b.rows, k0, depth, 0);
            }
            number weights[SLICE];
            for (int64_t k = 0; k < depth; k++)
                weights[k] = load_number(A_FORMAT, x, x_steps[k].offset);
            for (int64_t u = 0; u < count; u += TOGETHER) {
                piece sums[TOGETHER] = {0};
                for (int64_t k = 0; k < depth; k++) {
                    const void *row = element_at(B_FORMAT, b, b_steps[k].offset);
                    UNROLL for (int i = 0; i < TOGETHER; i++)
                        sums[i] += weights[k] * load_b(row, b_at[u + i], is);
                }
                UNROLL for (int i = 0; i < TOGETHER; i++)
                    totals[u + i] = k0 ? totals[u + i] + sums[i] : sums[i];
            }
        }
        stored *y = p->y.data + offset_of(p->y.batch, item);
        for (int64_t u = 0; u < count; u++) {
            if (is->stride == 1 && CONVERTS)
                store_numbers(y + y_at[u], (const number *)(totals + u), WIDTH);
            else if (is->stride == 1)
                *(piece *)(y + y_at[u]) = totals[u];
            else
                for (int lane = 0; lane < WIDTH; lane++)
                    y[y_at[u] + lane * is->stride] = STORE(totals[u][lane]);
        }
    }
}

#endif

static void multiply_block(const void *context, int64_t task) {
    const product *p = context;
    int64_t first = take_digit(&task, divide_up(p->units, p->block)) * p->block;
    multiply_units(p, task * p->items, least(p->is.batch, (task + 1) * p->items), first,
                   least(p->block, p->units - first));
}

void step(const mg_call *call) {
    product p = {.is = *(const matvec_arguments *)call->args};
    p.x = matrix_of(call, p.is.swapped, p.is.x);
    p.b = matrix_of(call, !p.is.swapped, p.is.b);
    p.y = matrix_of(call, 2, p.is.y);

    int64_t wanted = tasks_for(call, (double)p.is.batch * p.is.n * p.is.k * p.is.run / WIDTH);
    p.units = count_units(&p.is);
    int64_t cuts = least(wanted, call->runtime->threads) / p.is.batch;
    int64_t blocks = most(divide_up(p.units, LISTED), cuts);
    p.block = divide_up(p.units, blocks), blocks = divide_up(p.units, p.block);
    p.items = divide_up(p.is.batch, divide_up(wanted, blocks));
    call->runtime->parallel(blocks * divide_up(p.is.batch, p.items), multiply_block, &p);
}
