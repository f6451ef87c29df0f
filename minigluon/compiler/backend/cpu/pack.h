/* Copies a block of a matrix, however it lies in memory, into the order that matmul.h reads. */
#include "operand.h"

#if defined(__clang__)
#define SHUFFLE __builtin_shufflevector
#else
typedef BITS choice VECTOR_OF(4);
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (choice){__VA_ARGS__})
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
enum { VECTORS = 4 }; /* Across a full panel: there are 32 vector registers, */
#else
enum { VECTORS = 2 }; /* or 16. */
#endif
enum { COLUMNS = VECTORS * LANES };

/* Pack steps `k` to `end` of lines that are neighbours. */
MG_INLINE void copy_vectors(int vectors, number *to, int64_t width, const stored *from,
                            const place *steps, int64_t k, int64_t end) {
    for (to += k * width; k < end; k++, to += width) {
        const stored *row = from + steps[k].offset;
        ((vector *)to)[0] = LOAD_VECTOR(vector, row);
        if (vectors > 1) ((vector *)to)[1] = LOAD_VECTOR(vector, row + LANES);
    }
}

/* Store four rows as the columns of a square whose rows are `pitch` apart. */
MG_INLINE void store_transposed(number *to, int64_t pitch, quad p, quad q, quad r, quad s) {
    quad pq_low = SHUFFLE(p, q, 0, 4, 1, 5), pq_high = SHUFFLE(p, q, 2, 6, 3, 7);
    quad rs_low = SHUFFLE(r, s, 0, 4, 1, 5), rs_high = SHUFFLE(r, s, 2, 6, 3, 7);
    *(quad *)to = SHUFFLE(pq_low, rs_low, 0, 1, 4, 5);
    *(quad *)(to + pitch) = SHUFFLE(pq_low, rs_low, 2, 3, 6, 7);
    *(quad *)(to + 2 * pitch) = SHUFFLE(pq_high, rs_high, 0, 1, 4, 5);
    *(quad *)(to + 3 * pitch) = SHUFFLE(pq_high, rs_high, 2, 3, 6, 7);
}

/* Pack steps `k` to `end` of four lines. */
MG_INLINE void pack_quad(number *to, int64_t width, const stored *x, const place *lines,
                         const place *steps, int64_t k, int64_t end) {
    const stored *a = x + lines[0].offset, *b = x + lines[1].offset;
    const stored *c = x + lines[2].offset, *d = x + lines[3].offset;
    to += k * width;
    if (lines[0].run >= 4) {
        for (; k < end; k++, to += width) *(quad *)to = LOAD_VECTOR(quad, a + steps[k].offset);
        return;
    }
    /* The processor's own prefetching loses track of so many short lines. */
    int64_t apart = b - a;
    while (k < end) {
        int64_t at = steps[k].offset, run = least(steps[k].run, end - k);
        if (run < 4) {
            to[0] = LOAD(a[at]), to[1] = LOAD(b[at]), to[2] = LOAD(c[at]), to[3] = LOAD(d[at]);
            k++, to += width;
        }
        for (; run >= 4; run -= 4, at += 4, k += 4, to += 4 * width) {
            UNROLL for (int line = 8; line < 12; line++) __builtin_prefetch(a + at + line * apart);
            store_transposed(to, width, LOAD_VECTOR(quad, a + at), LOAD_VECTOR(quad, b + at),
                             LOAD_VECTOR(quad, c + at), LOAD_VECTOR(quad, d + at));
        }
    }
}

/* Make panels of `width` lines each: panels[line / width][k][line % width] is the element of x at
   lines[line] and steps[k]. `count` and `width` are multiples of four. */
OUT_OF_LINE void pack(number *panels, int64_t width, const stored *x, const place *lines,
                      int64_t count, const place *steps, int64_t depth) {
    /* Follow memory: where lines are neighbours, cross them all for a few steps at a time. */
    int64_t sweep = lines[0].run >= 64 / (int)sizeof(stored) ? 16 : depth;
    for (int64_t first = 0; first < depth; first += sweep) {
        int64_t end = least(depth, first + sweep);
        for (int64_t line = 0; line < count; line += width) {
            number *panel = panels + line * depth;
            for (int64_t i = 0; i < width && line + i < count;) {
                const stored *from = x + lines[line + i].offset;
                int64_t run = least(lines[line + i].run, width - i);
                if (run >= 2 * LANES) {
                    copy_vectors(2, panel + i, width, from, steps, first, end), i += 2 * LANES;
                } else if (LANES > 4 && run >= LANES) {
                    copy_vectors(1, panel + i, width, from, steps, first, end), i += LANES;
                } else {
                    pack_quad(panel + i, width, x, lines + line + i, steps, first, end), i += 4;
                }
            }
        }
    }
}
