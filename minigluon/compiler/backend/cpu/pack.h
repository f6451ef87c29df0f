/* Copies a block of a matrix, however it lies in memory, into the order that matmul.h reads. */
#pragma once
#include "operand.h"

#if defined(__AVX512F__) || defined(__aarch64__)
enum { VECTORS = 4 }; /* Across a full panel: there are 32 vector registers, */
#else
enum { VECTORS = 2 }; /* or 16. */
#endif
enum { COLUMNS = VECTORS * LANES };

/* Pack steps `k` to `end` of lines that are neighbours. */
MG_INLINE void copy_vectors(int vectors, number *to, int64_t width, format f, const void *from,
                            const place *steps, int64_t k, int64_t end) {
    for (to += k * width; k < end; k++, to += width) {
        int64_t at = steps[k].offset;
        ((vector *)to)[0] = LOAD_AS(vector, f, from, at);
        if (vectors > 1) ((vector *)to)[1] = LOAD_AS(vector, f, from, at + LANES);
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
MG_INLINE void pack_quad(number *to, int64_t width, format f, const void *x, const place *lines,
                         const place *steps, int64_t k, int64_t end) {
    const void *a = element_at(f, x, lines[0].offset), *b = element_at(f, x, lines[1].offset);
    const void *c = element_at(f, x, lines[2].offset), *d = element_at(f, x, lines[3].offset);
    to += k * width;
    if (lines[0].run >= 4) {
        for (; k < end; k++, to += width) *(quad *)to = LOAD_AS(quad, f, a, steps[k].offset);
        return;
    }
    /* The processor's own prefetching loses track of so many short lines. */
    int64_t apart = lines[1].offset - lines[0].offset;
    while (k < end) {
        int64_t at = steps[k].offset, run = least(steps[k].run, end - k);
        if (run < 4) {
            to[0] = load_number(f, a, at), to[1] = load_number(f, b, at);
            to[2] = load_number(f, c, at), to[3] = load_number(f, d, at);
            k++, to += width;
        }
        for (; run >= 4; run -= 4, at += 4, k += 4, to += 4 * width) {
            UNROLL for (int line = 8; line < 12; line++)
                __builtin_prefetch(element_at(f, a, at + line * apart));
            store_transposed(to, width, LOAD_AS(quad, f, a, at), LOAD_AS(quad, f, b, at),
                             LOAD_AS(quad, f, c, at), LOAD_AS(quad, f, d, at));
        }
    }
}

/* Make panels of `width` lines each: panels[line / width][k][line % width] is the element of x at
   lines[line] and steps[k]. `count` and `width` are multiples of four. */
MG_INLINE void pack_from(format f, number *panels, int64_t width, const void *x, const place *lines,
                         int64_t count, const place *steps, int64_t depth) {
    /* Follow memory: where lines are neighbours, cross them all for a few steps at a time. */
    int64_t sweep = lines[0].run >= 64 / bytes_in(f) ? 16 : depth;
    for (int64_t first = 0; first < depth; first += sweep) {
        int64_t end = least(depth, first + sweep);
        for (int64_t line = 0; line < count; line += width) {
            number *panel = panels + line * depth;
            for (int64_t i = 0; i < width && line + i < count;) {
                const void *from = element_at(f, x, lines[line + i].offset);
                int64_t run = least(lines[line + i].run, width - i);
                if (run >= 2 * LANES) {
                    copy_vectors(2, panel + i, width, f, from, steps, first, end), i += 2 * LANES;
                } else if (LANES > 4 && run >= LANES) {
                    copy_vectors(1, panel + i, width, f, from, steps, first, end), i += LANES;
                } else {
                    pack_quad(panel + i, width, f, x, lines + line + i, steps, first, end), i += 4;
                }
            }
        }
    }
}

/* Define `name` as `pack_from` for one format. */
#define PACKER(name, f)                                                                     \
    OUT_OF_LINE void name(number *panels, int64_t width, const void *x, const place *lines, \
                          int64_t count, const place *steps, int64_t depth) {               \
        pack_from(f, panels, width, x, lines, count, steps, depth);                         \
    }
PACKER(pack, FORMAT)
