/* What the library routines share: vectors of numbers, and axes of several factors. */
#pragma once
#include "abi.h"
#include "arguments.h"
#include "formats.h"

#define VECTOR_OF(lanes) __attribute__((vector_size((lanes) * sizeof(number)), aligned(1)))
/* For what is called from several places, or needs every register. It saves compile time too. */
#define OUT_OF_LINE static __attribute__((noinline, unused))

enum { LANES = VECTOR_BYTES / sizeof(number) };
typedef number vector VECTOR_OF(LANES);
typedef number quad VECTOR_OF(4);

MG_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
MG_INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
MG_INLINE int64_t divide_up(int64_t a, int64_t b) { return (uint64_t)(a + b - 1) / b; }
MG_INLINE int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

/* Take the lowest digit, in base `base`, off a task's number. */
MG_INLINE int64_t take_digit(int64_t *rest, int64_t base) {
    int64_t digit = *rest % base;
    *rest /= base;
    return digit;
}

/* Read `count` elements, which lie `stride` apart. */
MG_INLINE void load_numbers(number *to, format f, const void *from, int64_t stride, int64_t count) {
    int64_t i = 0;
    if (stride == 1)
        for (; i + LANES <= count; i += LANES) *(vector *)(to + i) = LOAD_AS(vector, f, from, i);
    for (; i < count; i++) to[i] = load_number(f, from, i * stride);
}

OUT_OF_LINE void store_numbers(stored *to, const number *from, int64_t count) {
#if CONVERTS
    SIMD for (int64_t i = 0; i < count; i++) to[i] = STORE(from[i]);
#else
    __builtin_memcpy(to, from, count * sizeof *to);
#endif
}

/* Add `count` neighbours. Runs are often short, so the ends use narrower vectors. */
MG_INLINE void add_numbers(number *to, const stored *from, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) *(vector *)(to + i) += LOAD_VECTOR(vector, from + i);
    if (LANES > 4)
        for (; i + 4 <= count; i += 4) *(quad *)(to + i) += LOAD_VECTOR(quad, from + i);
    for (; i < count; i++) to[i] += LOAD(from[i]);
}

#if defined(__clang__)
#define SHUFFLE __builtin_shufflevector
#else
typedef BITS choice VECTOR_OF(4);
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (choice){__VA_ARGS__})
#endif

/* An axis, as it lies in args. It has at least one factor, and the innermost comes first. */
typedef struct {
    int64_t count;
    struct {
        int64_t size, stride;
    } factors[];
} axis;

MG_INLINE const axis *axis_of(const mg_call *call, axis_at at) {
    return (const axis *)(call->args + at);
}

/* An operand of a product. If it has a format of its own, `element_at` steps through its data. */
typedef struct {
    stored *data;
    const axis *batch, *rows, *columns;
} matrix;

MG_INLINE matrix matrix_of(const mg_call *call, int64_t operand, matrix_axes at) {
    return (matrix){(stored *)call->data[operand], axis_of(call, at.batch), axis_of(call, at.rows),
                    axis_of(call, at.columns)};
}

MG_INLINE matrix transposed(matrix x) { return (matrix){x.data, x.batch, x.columns, x.rows}; }

OUT_OF_LINE int64_t offset_of(const axis *along, int64_t index) {
    int64_t offset = 0, last = along->count - 1;
    for (int64_t i = 0; i < last; i++)
        offset += take_digit(&index, along->factors[i].size) * along->factors[i].stride;
    return offset + index * along->factors[last].stride;
}

/* Where an element lies, and how many listed elements from it on are neighbours in memory. */
typedef struct {
    int64_t offset, run;
} place;

/* List `count` elements of an axis from `first` on, then repeat the last up to `padded`. */
OUT_OF_LINE void list_places(place *places, const axis *along, int64_t first, int64_t count,
                             int64_t padded) {
    int64_t size = along->factors[0].size, stride = along->factors[0].stride, dense = stride == 1;
    int64_t digit = first < size ? first : first % size, start = 0, rows_left = 0, i = 0;
    for (; i < count; digit = 0) {
        /* Division is slow, so only a carry out of the second factor pays for it. */
        if (rows_left-- > 0) {
            start += along->factors[1].stride;
        } else if (along->count > 1) {
            int64_t rows = along->factors[1].size;
            start = offset_of(along, first + i - digit);
            rows_left = rows - 1 - (first + i) / size % rows;
        }
        int64_t end = least(count, i + size - digit), run = dense ? end - i : 1;
        for (int64_t offset = start + digit * stride; i < end; i++, offset += stride, run -= dense)
            places[i] = (place){offset, run};
    }
    for (; i < padded; i++) places[i] = (place){places[count - 1].offset, 1};
}

/* Into how many tasks to cut `work`, counted in cycles, roughly. Handing one over costs about a
   microsecond, and a few for each thread let the others make up for one that is slow.
   Long work gets more, since Ctrl-C waits for a task's end. */
MG_INLINE int64_t tasks_for(const mg_call *call, double work) {
    int64_t threads = call->runtime->threads, tasks = work < 0x1p40 ? work / 16384 : 0x1p26;
    if (work > 0x1p30 * threads) return tasks / 16384 / threads * threads + threads;
    if (threads == 1 || tasks < 2) return 1;
    return tasks < threads ? tasks : least(tasks / threads, 4) * threads;
}
