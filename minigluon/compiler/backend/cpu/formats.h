/* Reading an operand's elements as numbers, whatever type they have in memory.

   library.py defines STORED (the result's type in memory), NUMBER (the type of sums), BITS (an
   unsigned type as wide), LOAD and STORE (between the first two), CONVERTS (whether the two differ)
   and FORMAT. An operand of a product of floats may have another format than the result. Formats
   are constants, so each call below shrinks to the few instructions of one case. */
#pragma once
#include "convert.h"
#include "vector.h"

typedef STORED stored;
typedef NUMBER number;
typedef enum { AS_STORED, FLOAT16, BFLOAT16, INT8 } format;

#define SIMD _Pragma("omp simd")

MG_INLINE int64_t bytes_in(format f) { return f == AS_STORED ? sizeof(stored) : f == INT8 ? 1 : 2; }
MG_INLINE int is_converted(format f) { return f != AS_STORED || CONVERTS; }

MG_INLINE const void *element_at(format f, const void *x, int64_t index) {
    return (const char *)x + index * bytes_in(f);
}

MG_INLINE number load_number(format f, const void *x, int64_t index) {
    if (f == FLOAT16) return mg_from_float16(((const uint16_t *)x)[index]);
    if (f == BFLOAT16) return mg_from_bfloat16(((const uint16_t *)x)[index]);
    if (f == INT8) return ((const int8_t *)x)[index];
    return LOAD(((const stored *)x)[index]);
}

/* Compilers do not find these instructions, and <immintrin.h> is slow to parse. */
#if defined(__AVX2__) && defined(__F16C__)
#define WIDEN(count, to, f, from)                                                            \
    {                                                                                        \
        typedef float floats __attribute__((vector_size(4 * count), aligned(1)));            \
        typedef int32_t words __attribute__((vector_size(4 * count)));                       \
        words wide;                                                                          \
        if (f == FLOAT16) {                                                                  \
            __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "m"(*(const char(*)[2 * count])from)); \
            *(floats *)to = (floats)wide;                                                    \
        } else if (f == BFLOAT16) {                                                          \
            __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "m"(*(const char(*)[2 * count])from)); \
            *(floats *)to = (floats)(wide << 16);                                            \
        } else {                                                                             \
            __asm__("vpmovsxbd %1, %0" : "=v"(wide) : "m"(*(const char(*)[count])from));     \
            *(floats *)to = __builtin_convertvector(wide, floats);                           \
        }                                                                                    \
        return;                                                                              \
    }
#endif

/* Read a constant `count` of neighbours. */
MG_INLINE void load_lanes(number *to, int count, format f, const void *from) {
#ifdef WIDEN
    if (f != AS_STORED && count == 4) WIDEN(4, to, f, from)
    if (f != AS_STORED && count == 8) WIDEN(8, to, f, from)
#if defined(__AVX512F__)
    if (f != AS_STORED && count == 16) WIDEN(16, to, f, from)
#endif
#endif
    SIMD for (int lane = 0; lane < count; lane++) to[lane] = load_number(f, from, lane);
}

/* Read neighbours, from element `index` of x on, into a vector of `type`, at any alignment. */
#define LOAD_AS(type, f, x, index)                                                       \
    ({                                                                                   \
        const void *source = element_at(f, x, index);                                    \
        type loaded;                                                                     \
        if (is_converted(f))                                                             \
            load_lanes((number *)&loaded, sizeof(type) / sizeof(number), f, source);     \
        else                                                                             \
            loaded = *(const type *)source;                                              \
        loaded;                                                                          \
    })
#define LOAD_VECTOR(type, from) LOAD_AS(type, FORMAT, from, 0)
