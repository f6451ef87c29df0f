/* The vector loops of generated kernels. */
#pragma once
#include "vector.h"

/* The lanes of a kernel whose narrowest element in memory has `bytes`. */
#define MG_LANES_FOR(bytes) (VECTOR_BYTES / (bytes))

/* Run the statements for `index` from `first` up to `last`, LANES at a time; `lane` is the place
   in the vector. The rest runs as one masked vector: left to itself, a compiler would make that a
   scalar loop, which in a short row costs more than all the whole vectors do. */
#define MG_EACH(index, ...)                                                \
    {                                                                      \
        int64_t base = first;                                              \
        for (; base + LANES <= last; base += LANES)                        \
            _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++) { \
                const int64_t index = base + lane;                         \
                __VA_ARGS__                                                \
            }                                                              \
        const int rest = last - base;                                      \
        if (rest > 0)                                                      \
            _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++)   \
                if (lane < rest) {                                         \
                    const int64_t index = base + lane;                     \
                    __VA_ARGS__                                            \
                }                                                          \
    }

/* The same, one element after the other, for statements that depend on earlier lanes. */
#define MG_EACH_IN_ORDER(index, ...)                                      \
    for (int64_t index = first; index < last; index++) {                  \
        const int lane __attribute__((unused)) = (index - first) % LANES; \
        __VA_ARGS__                                                       \
    }

/* Declare an accumulator for each lane. */
#define MG_RUN(type, name, start) \
    type name[LANES];             \
    _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++) name[lane] = start;

/* Gather all lanes into lane 0, as a tree. The statement takes `lane + half` into `lane`. */
#define MG_HALVE(count, ...)                                                    \
    if (LANES > count) {                                                        \
        enum { half = count };                                                  \
        _Pragma("omp simd") for (int lane = 0; lane < half; lane++) __VA_ARGS__ \
    }
#define MG_FOLD(...)                                                             \
    MG_HALVE(32, __VA_ARGS__) MG_HALVE(16, __VA_ARGS__) MG_HALVE(8, __VA_ARGS__) \
    MG_HALVE(4, __VA_ARGS__) MG_HALVE(2, __VA_ARGS__) MG_HALVE(1, __VA_ARGS__)
