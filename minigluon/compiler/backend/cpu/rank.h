/* Integers that sort as floats do, with every NaN on top. A maximum over them vectorises without
   any flag that would change what NaN means. */
#pragma once
#include <stdint.h>

#define MG_RANK(real, integer, TOP)                                               \
    static inline integer mg_##real##_rank(real x) {                              \
        integer bits;                                                             \
        __builtin_memcpy(&bits, &x, sizeof x);                                    \
        return x != x ? TOP : bits ^ (bits >> (8 * sizeof x - 1) & TOP);          \
    }                                                                             \
    static inline real mg_##real##_of_rank(integer rank) {                        \
        real x;                                                                   \
        integer bits = rank ^ (rank >> (8 * sizeof x - 1) & TOP);                 \
        __builtin_memcpy(&x, &bits, sizeof x);                                    \
        return x;                                                                 \
    }

MG_RANK(float, int32_t, INT32_MAX)
MG_RANK(double, int64_t, INT64_MAX)
