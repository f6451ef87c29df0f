/* The innermost loops of a product: a few rows of a, times panels of b, summed in registers. */
#pragma once
#include "pack.h"
#include "pairs.h"

enum { ROWS = 6, FEW_ROWS = 4 }; /* The heights of tiles. */

/* A few rows of a, and where their sums go. Past the last row, the last is repeated. */
typedef struct {
    const number *a[ROWS];
    number *sums[ROWS], *result[ROWS];
    const place *steps;
    int64_t depth, adds;
    int64_t pitch, panel_pitch; /* How far b moves with a step along k, and with a column. */
    int64_t ahead; /* If not 0, the rows are runs, and the next ones lie so much further on. */
    const char *fetch;  /* If not NULL, the next panels, which are fetched during these, */
    int64_t fetch_step; /* so many bytes with each step along k. */
} tile_rows;

#define EACH_IN_TILE \
    UNROLL for (int row = 0; row < rows; row++) UNROLL for (int v = 0; v < vectors; v++)

/* out[row][at + column] = a[row] panel[column], plus sums[row][first + column] if it `adds`. */
MG_INLINE void multiply(int rows, int vectors, int fetches, const tile_rows *t, const number *panel,
                        int64_t first, number *const *out, int64_t at) {
    const int64_t pitch = t->pitch, fetch_step = t->fetch_step;
    const char *fetch = t->fetch;
    vector tile[ROWS][VECTORS];
    EACH_IN_TILE {
        if (v > 0) __builtin_prefetch(out[row] + at + (v + 1) * LANES - 1, 1);
        tile[row][v] = (vector){0};
    }
    const place *step = t->steps, *end = step + t->depth;
#pragma GCC unroll 2
    do {
        EACH_IN_TILE tile[row][v] =
            multiply_add(tile[row][v], t->a[row][step->offset], ((const vector *)panel)[v]);
        panel += pitch;
        if (fetches) __builtin_prefetch(fetch += fetch_step, 0, 2);
    } while (++step < end);
    if (t->adds) EACH_IN_TILE tile[row][v] += ((const vector *)(t->sums[row] + first))[v];
    UNROLL for (int row = 0; row < rows; row++) {
        vector *to = (vector *)(out[row] + at);
        UNROLL for (int v = 0; v < vectors; v++) to[v] = tile[row][v];
    }
}

#define TILE(name, rows, vectors, fetches)                                         \
    OUT_OF_LINE void name(const tile_rows *t, const number *panel, int64_t first,  \
                          number *const *out, int64_t at) {                        \
        multiply(rows, vectors, fetches, t, panel, first, out, at);                \
    }
TILE(full_tile, ROWS, VECTORS, 0)
TILE(fetching_tile, ROWS, VECTORS, 1)
TILE(lower_tile, ROWS - 1, VECTORS, 0)
TILE(short_tile, FEW_ROWS, VECTORS, 0)
TILE(half_tile, ROWS, 2, 0) /* Unused, and so not compiled, where that is the full width. */
TILE(narrow_tile, ROWS, 1, 0)

/* Weights in a memo come from far memory, in order. While `rows` rows multiply the `width` columns
   of t->depth steps, have the tiles fetch as many again from `next`. */
MG_INLINE void fetch_meanwhile(tile_rows *t, const number *next, int64_t rows, int64_t width) {
    int64_t tiles = most(rows / ROWS, 1) * divide_up(width, COLUMNS);
    t->fetch = (const char *)next;
    t->fetch_step = least(divide_up(width * sizeof(number), tiles), 64);
}

/* Two short tiles waste less than a full one and a nearly empty one. */
MG_INLINE int64_t tile_height(int64_t rows_left) {
    return rows_left <= ROWS ? rows_left : rows_left <= 2 * FEW_ROWS ? FEW_ROWS : ROWS;
}

MG_INLINE int are_neighbours(number *const *rows, int64_t count) {
    for (int64_t i = 1; i < count; i++)
        if (rows[i] != rows[0] + i) return 0;
    return 1;
}

/* Store four columns, from `j` on, of four rows that are neighbours in c. */
MG_INLINE void store_square(number *result, number *const *sums, const place *columns, int64_t j) {
    quad square[4];
    store_transposed((number *)square, 4, *(quad *)(sums[0] + j), *(quad *)(sums[1] + j),
                     *(quad *)(sums[2] + j), *(quad *)(sums[3] + j));
    UNROLL for (int i = 0; i < 4; i++) *(quad *)(result + columns[j + i].offset) = square[i];
}

/* Store columns `j` to `end` of some rows. The rows go innermost, since where the columns are not
   neighbours in c, the rows usually are. */
OUT_OF_LINE void store_rows(number *const *result, number *const *sums, int64_t rows,
                            const place *columns, int64_t j, int64_t end) {
    if (!CONVERTS && rows >= 4 && are_neighbours(result, rows))
        for (; j + 4 <= end; j += 4)
            for (int64_t i = 0; i < rows; i += 4) {
                int64_t top = least(i, rows - 4); /* The last square may overlap the one before. */
                store_square(result[top], sums + top, columns, j);
            }
    for (int64_t run; j < end; j += run) {
        int64_t at = columns[j].offset;
        run = least(columns[j].run, end - j);
        run = run < 4 ? 1 : CONVERTS ? run : 4;
        if (run == 1)
            for (int64_t i = 0; i < rows; i++) ((stored *)result[i])[at] = STORE(sums[i][j]);
        else if (CONVERTS)
            for (int64_t i = 0; i < rows; i++)
                store_numbers((stored *)result[i] + at, sums[i] + j, run);
        else
            for (int64_t i = 0; i < rows; i++) *(quad *)(result[i] + at) = *(quad *)(sums[i] + j);
    }
}

/* Fetch one of so many `shares` of the next rows. All at once would stall the processor. */
MG_INLINE void fetch_next_rows(const tile_rows *t, int64_t share, int64_t shares) {
    enum { LINE = 64 / sizeof(number) };
    for (int64_t k = share * LINE; k < t->depth; k += shares * LINE)
        UNROLL for (int row = 0; row < ROWS; row++)
            __builtin_prefetch(t->a[row] + t->steps[0].offset + t->ahead + k, 0, 2);
}

/* Multiply `rows` rows by every panel. With `columns`, the sums are final, and go there in c. */
OUT_OF_LINE void multiply_rows(tile_rows *t, int64_t rows, const number *panels, int64_t count,
                               const place *columns) {
    __auto_type wide_tile = rows > FEW_ROWS ? lower_tile : short_tile;
    if (rows == ROWS) wide_tile = t->fetch ? fetching_tile : full_tile;
    for (int64_t j = 0, width; j < count; j += width) {
        if (t->ahead) fetch_next_rows(t, j / COLUMNS, divide_up(count, COLUMNS));
        width = count - j > COLUMNS - LANES ? COLUMNS : count - j > LANES ? 2 * LANES : LANES;
        int direct = !CONVERTS && columns && columns[j].run >= width;
        (width == LANES ? narrow_tile : VECTORS > 2 && width < COLUMNS ? half_tile : wide_tile)(
            t, panels + (j - j % COLUMNS) * t->panel_pitch + j % COLUMNS, j,
            direct ? t->result : t->sums, direct ? columns[j].offset : j);
        if (t->fetch) t->fetch += t->depth * t->fetch_step;
        if (!CONVERTS && columns && !direct)
            store_rows(t->result, t->sums, rows, columns, j, least(j + width, count));
    }
    if (CONVERTS && columns) store_rows(t->result, t->sums, rows, columns, 0, count);
}
