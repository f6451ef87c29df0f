/* Attention's work along a row of floats. A row of scores has room up to a whole panel. */
#pragma once
#include "elementary.h"
#include "pack.h"

typedef int32_t flags VECTOR_OF(LANES); /* What comparing two vectors gives. */

MG_INLINE int64_t padded(int64_t count) { return round_up(count, COLUMNS); }

MG_INLINE void fill_padding(number *x, int64_t count, float value) {
    for (int64_t j = count; j < padded(count); j++) x[j] = value;
}

/* The decomposition stores a product's operands and result, which rounds 16-bit floats. */
MG_INLINE float rounded(float x) {
    return FORMAT == FLOAT16 ? mg_round_float16(x) : FORMAT == BFLOAT16 ? mg_round_bfloat16(x) : x;
}

MG_INLINE void round_numbers(number *x, int64_t count) {
    if (CONVERTS) {
        SIMD for (int64_t j = 0; j < count; j++) x[j] = rounded(x[j]);
    }
}

OUT_OF_LINE void scale_numbers(number *x, int64_t count, float scale) {
    SIMD for (int64_t j = 0; j < count; j++) x[j] = rounded(x[j] * scale);
}

MG_INLINE void add_bias(number *x, const float *bias, int64_t count) {
    SIMD for (int64_t j = 0; j < count; j++) x[j] += bias[j];
}

/* Return b where it is higher, and so not where it is NaN. */
MG_INLINE vector higher(vector a, vector b) {
#if VECTOR_BYTES == 32
    __asm__("vmaxps %1, %2, %0" : "=x"(a) : "x"(a), "x"(b)); /* GCC would compare and blend. */
    return a;
#else
    flags is_higher = b > a;
    return (vector)(((flags)b & is_higher) | ((flags)a & ~is_higher));
#endif
}

MG_INLINE vector splat(float x) { return x - (vector){0}; }

/* Add up a panel's lanes, or take their maximum, as a tree. */
MG_INLINE float fold(int adds, vector *panel) {
    UNROLL for (int v = 1; v < VECTORS; v++)
        panel[0] = adds ? panel[0] + panel[v] : higher(panel[0], panel[v]);
    vector x = panel[0];
    UNROLL for (int half = LANES / 2; half; half /= 2) {
        vector other = x;
        UNROLL for (int lane = 0; lane < LANES; lane++) other[lane] = x[lane ^ half];
        x = adds ? x + other : higher(x, other);
    }
    return x[0];
}

#define EACH_VECTOR UNROLL for (int v = 0; v < VECTORS; v++)

/* Return the highest of a padded row. A NaN that this misses still reaches the row's sum. */
MG_INLINE float top_of(const number *x, int64_t count) {
    vector tops[VECTORS];
    EACH_VECTOR tops[v] = splat(-MG_INFINITY);
    for (int64_t j = 0; j < count; j += COLUMNS)
        EACH_VECTOR tops[v] = higher(tops[v], ((const vector *)(x + j))[v]);
    return fold(0, tops);
}

/* Return the highest of any numbers, or of their `magnitudes`; or NaN if there is one. */
MG_INLINE float extreme(int magnitudes, const number *x, int64_t count) {
    vector tops[VECTORS];
    flags has_nan = {0};
    EACH_VECTOR tops[v] = splat(magnitudes ? 0 : -MG_INFINITY);
    int64_t j = 0;
    for (; j + COLUMNS <= count; j += COLUMNS) EACH_VECTOR {
        vector next = ((const vector *)(x + j))[v];
        tops[v] = higher(tops[v], magnitudes ? (vector)((flags)next & INT32_MAX) : next);
        has_nan |= next != next;
    }
    float top = fold(0, tops);
    for (; j < count; j++) {
        float next = magnitudes ? __builtin_fabsf(x[j]) : x[j];
        top = next > top || next != next ? next : top;
    }
    for (int lane = 0; lane < LANES; lane++) top = has_nan[lane] ? MG_NAN : top;
    return top;
}
OUT_OF_LINE float highest(const number *x, int64_t count) { return extreme(0, x, count); }
OUT_OF_LINE float largest(const number *x, int64_t count) { return extreme(1, x, count); }

/* Tell whether sums up to this size stay finite, with room to spare. */
MG_INLINE int is_tame(float size) { return rounded(2 * size) < 1e30f; }

/* Return exp(x) * 2^32 for x <= 0. The factor spares `mg_expf`'s care for denormal results, and
   cancels in a softmax. */
MG_INLINE float raised_exp(float x) {
    int vanishes = x < -104.0f;
    mg_exp_parts e = mg_split_exp(mg_choose(vanishes, 0, x));
    float power = mg_two_to(e.exponent + 32);
    return mg_choose(vanishes, 0, mg_fma(e.excess, power, power));
}

/* Replace a padded row by powers in proportion to exp(x), and return their sum. */
MG_INLINE float exponentiate(number *x, int64_t count, float top) {
    vector sums[VECTORS] = {0};
    for (int64_t j = 0; j < count; j += COLUMNS) EACH_VECTOR {
        number *powers = x + j + v * LANES;
        SIMD for (int lane = 0; lane < LANES; lane++) powers[lane] = raised_exp(powers[lane] - top);
        sums[v] += *(const vector *)powers;
    }
    return fold(1, sums);
}

/* Turn the gradient of a row's weights into that of its scores. The weights are padded with 0. */
MG_INLINE void pass_through_softmax(number *gradient, const number *weights, int64_t count) {
    fill_padding(gradient, count, 0);
    vector *g = (vector *)gradient, sums[VECTORS] = {0};
    const vector *w = (const vector *)weights;
    for (int64_t j = 0; j * LANES < count; j += VECTORS) EACH_VECTOR sums[v] += g[j + v] * w[j + v];
    const float mean = fold(1, sums);
    for (int64_t j = 0; j * LANES < count; j++) g[j] = w[j] * (g[j] - mean);
}
