/* Dot products of a few rows of numbers with four lines, which are read where they lie. */
#pragma once
#include "operand.h"

enum { LINES = 4, DOT_ROWS = LANES > 8 ? 4 : 3 }; /* Their sums and factors fit the registers. */
enum { STRETCH = 4096 }; /* Summing in stretches keeps the rounding error of a long line small. */
enum { AHEAD = 512 };    /* The bytes by which fetching runs ahead of reading. */

/* GCC would load the vector again for each of its uses. */
MG_INLINE vector in_register(vector x) {
#if defined(__AVX2__)
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* Return the sum of the lanes of each of four vectors. */
MG_INLINE quad sum_lanes(const vector *vectors) {
    quad q[LINES];
    UNROLL for (int line = 0; line < LINES; line++) {
        union { vector whole; quad quads[LANES / 4]; } parts = {vectors[line]};
        q[line] = parts.quads[0];
        UNROLL for (int i = 1; i < LANES / 4; i++) q[line] += parts.quads[i];
    }
    quad first = SHUFFLE(q[0], q[1], 0, 4, 1, 5) + SHUFFLE(q[0], q[1], 2, 6, 3, 7);
    quad second = SHUFFLE(q[2], q[3], 0, 4, 1, 5) + SHUFFLE(q[2], q[3], 2, 6, 3, 7);
    return SHUFFLE(first, second, 0, 1, 4, 5) + SHUFFLE(first, second, 2, 3, 6, 7);
}

/* `dot_lines` for a constant number of rows. */
MG_INLINE void dot_tile(int rows, format f, quad *totals, const number *x, int64_t depth,
                        const void *const *lines) {
    UNROLL for (int row = 0; row < rows; row++) totals[row] = (quad){0};
    int64_t k = 0, whole = depth / LANES * LANES;
    while (k < whole) {
        vector sums[DOT_ROWS][LINES] = {0};
        for (int64_t end = least(whole, k + STRETCH); k < end; k += LANES) {
            vector factors[DOT_ROWS];
            UNROLL for (int row = 0; row < rows; row++)
                factors[row] = in_register(*(const vector *)(x + row * depth + k));
            UNROLL for (int line = 0; line < LINES; line++) {
                __builtin_prefetch((const char *)element_at(f, lines[line], k) + AHEAD);
                vector weights = in_register(LOAD_AS(vector, f, lines[line], k));
                UNROLL for (int row = 0; row < rows; row++)
                    sums[row][line] += factors[row] * weights;
            }
        }
        UNROLL for (int row = 0; row < rows; row++) totals[row] += sum_lanes(sums[row]);
    }
    for (; k < depth; k++) {
        quad weights = {0};
        UNROLL for (int line = 0; line < LINES; line++)
            weights[line] = load_number(f, lines[line], k);
        UNROLL for (int row = 0; row < rows; row++) totals[row] += x[row * depth + k] * weights;
    }
}

/* totals[row][line] = x[row] · lines[line], where x is [rows][depth]. */
MG_INLINE void dot_lines(format f, quad *totals, const number *x, int64_t rows, int64_t depth,
                         const void *const *lines) {
    int64_t row = 0;
    for (; row + DOT_ROWS <= rows; row += DOT_ROWS)
        dot_tile(DOT_ROWS, f, totals + row, x + row * depth, depth, lines);
    if (DOT_ROWS > 3 && rows - row == 3) dot_tile(3, f, totals + row, x + row * depth, depth, lines);
    if (rows - row == 2) dot_tile(2, f, totals + row, x + row * depth, depth, lines);
    if (rows - row == 1) dot_tile(1, f, totals + row, x + row * depth, depth, lines);
}
