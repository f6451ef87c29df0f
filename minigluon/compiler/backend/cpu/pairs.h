/* Products of bfloat16 by the processor's own instruction, which does two steps along k at once.

   It serves where both operands are bfloat16, or one is int8, which bfloat16 holds exactly. They are
   packed as floats, and then each two steps share one word. Products are exact and sums are floats,
   as on the plain path, but a denormal number counts as zero. */
#pragma once
#include "operand.h"

#define FITS_BFLOAT16(f) ((f) == BFLOAT16 || (f) == INT8)

#if defined(__AVX512BF16__) && defined(MAY_PAIR)
enum { IN_PAIRS = FITS_BFLOAT16(A_FORMAT) && FITS_BFLOAT16(B_FORMAT) };
#else
enum { IN_PAIRS = 0 };
#endif

/* Return sum + a b. Where products go IN_PAIRS, each lane of a and b holds two numbers. */
MG_INLINE vector multiply_add(vector sum, number a, vector b) {
#if defined(__AVX512BF16__)
    if (IN_PAIRS) {
        typedef BITS words VECTOR_OF(LANES);
        words pairs = (words){0} + (union { number value; BITS bits; }){a}.bits;
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(pairs), "v"(b));
        return sum;
    }
#endif
    return sum + a * b;
}

/* Join each two steps of some panels into one, at the start of each. An odd one gets a zero. */
OUT_OF_LINE void pair_up(number *panels, int64_t width, int64_t count, int64_t depth) {
    typedef BITS words VECTOR_OF(LANES);
    for (int64_t line = 0; line < count; line += width, panels += width * depth)
        for (int64_t k = 0; k < depth; k += 2)
            for (int64_t i = 0; i < width; i += LANES) {
                words pair = *(const words *)(panels + k * width + i) >> 16;
                if (k + 1 < depth) pair |= *(const words *)(panels + (k + 1) * width + i);
                *(words *)(panels + k / 2 * width + i) = pair;
            }
}
