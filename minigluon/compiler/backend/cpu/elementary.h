/* Elementary functions of a float, without branches or tables, so that loops over them vectorise.

   Each reduces its argument to a short interval and evaluates a polynomial there. The coefficients
   are minimax fits of the result's relative error (Lawson's iteration), rounded one at a time from
   the lowest power up, with the others fitted again. */
#pragma once
#include "convert.h"

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define mg_fma __builtin_fmaf
#define mg_fma_double __builtin_fma
#else
#define mg_fma(a, b, c) ((a) * (b) + (c))
#define mg_fma_double mg_fma
#endif

#define MG_INFINITY __builtin_inff()
#define MG_NAN __builtin_nanf("")
/* Adding this rounds to an integer, and leaves that integer in the sum's lowest bits. */
#define MG_ROUNDER 0x1.8p23f
/* log(2) in two parts. The first is short, so that its product with an exponent is exact. */
#define MG_LOG2_HIGH 0.693359375f
#define MG_LOG2_LOW -2.12194440e-4f

/* These keep NaN. */
MG_INLINE float mg_at_most(float x, float limit) { return mg_choose(x > limit, limit, x); }
MG_INLINE float mg_at_least(float x, float limit) { return mg_choose(x < limit, limit, x); }

/* Return `size` with its sign flipped where x is negative. */
MG_INLINE float mg_signed_by(float size, float x) {
    return mg_float_from(mg_bits_of_float(size) ^ (mg_bits_of_float(x) & 0x80000000));
}

/* Only the lowest nine bits of n count. */
MG_INLINE float mg_two_to(uint32_t n) { return mg_float_from((n << 23) + (127 << 23)); }

/* exp(x) = 2^n (1 + excess), where n is the lowest bits of `exponent`. */
typedef struct {
    uint32_t exponent;
    float excess;
} mg_exp_parts;

MG_INLINE mg_exp_parts mg_split_exp(float x) {
    float rounded = mg_fma(x, 1.44269504f, MG_ROUNDER), n = rounded - MG_ROUNDER;
    float r = mg_fma(n, -MG_LOG2_LOW, mg_fma(n, -MG_LOG2_HIGH, x));
    /* Two halves side by side make a shorter chain than Horner's rule. */
    float square = r * r, low = mg_fma(0.16666546f, r, 0.49999997f);
    float high = mg_fma(0.0013870696f, square, mg_fma(0.008366272f, r, 0.041667435f));
    return (mg_exp_parts){mg_bits_of_float(rounded), mg_fma(mg_fma(high, square, low), square, r)};
}

MG_INLINE float mg_expf(float x) {
    /* Some processors take a hundred cycles over an underflow, so a sure zero is not computed. */
    int vanishes = x < -104.0f;
    mg_exp_parts e = mg_split_exp(mg_choose(vanishes, 0, mg_at_most(x, 89.0f)));
    /* 2^n may be no float, but its two halves are. */
    uint32_t half = e.exponent >> 1;
    float first = mg_two_to(half), second = mg_two_to(e.exponent - half);
    return mg_choose(vanishes, 0, mg_fma(e.excess, first, first) * second);
}

MG_INLINE float mg_expm1f(float x) {
    mg_exp_parts e = mg_split_exp(mg_at_least(mg_at_most(x, 89.0f), -20.0f));
    float half = mg_two_to(e.exponent - 1);
    return mg_choose(__builtin_fabsf(x) < 0x1p-25f, x, 2 * mg_fma(half, e.excess, half - 0.5f));
}

MG_INLINE float mg_tanhf(float x) {
    mg_exp_parts e = mg_split_exp(mg_at_most(__builtin_fabsf(x + x), 20.0f));
    float scale = mg_two_to(e.exponent), expm1 = mg_fma(scale, e.excess, scale - 1);
    return mg_signed_by(expm1 / (expm1 + 2), x);
}

MG_INLINE float mg_sigmoidf(float x) {
    float small = mg_expf(-__builtin_fabsf(x));
    return mg_choose(x < 0, small, 1) / (1 + small);
}

/* log(x) + correction. The correction is small, and is ignored unless x is positive and finite. */
MG_INLINE float mg_corrected_log(float x, float correction) {
    int denormal = x < 0x1p-126f;
    uint32_t bits = mg_bits_of_float(x * mg_choose(denormal, 0x1p23f, 1));
    /* x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
    uint32_t shifted = bits - mg_bits_of_float(0.70710678f);
    float n = (float)((int32_t)shifted >> 23) - mg_choose(denormal, 23, 0);
    float f = mg_float_from(bits - (shifted & 0xFF800000)) - 1;
    float p = mg_fma(0.087394305f, f, -0.1430936f);
    p = mg_fma(p, f, 0.14916925f);
    p = mg_fma(p, f, -0.16570109f);
    p = mg_fma(p, f, 0.19962151f);
    p = mg_fma(p, f, -0.25001782f);
    p = mg_fma(p, f, 0.33333948f);
    p = mg_fma(p, f, -0.4999999f);
    float y = mg_fma(n, MG_LOG2_HIGH, f + mg_fma(p, f * f, mg_fma(n, MG_LOG2_LOW, correction)));
    float edge = mg_choose(x == 0, -MG_INFINITY, mg_choose(x < 0, MG_NAN, x));
    return mg_choose((x > 0) & (x < MG_INFINITY), y, edge);
}

MG_INLINE float mg_logf(float x) { return mg_corrected_log(x, 0); }

MG_INLINE float mg_log1pf(float x) {
    float sum = 1 + x, lost = x - (sum - 1);
    return mg_choose(sum == 1, x, mg_corrected_log(sum, lost / sum));
}

MG_INLINE float mg_erff(float x) {
    float size = mg_at_most(__builtin_fabsf(x), 4.0f), square = size * size;
    /* Below 1, erf(x) = x + x p(x^2). */
    float p = mg_fma(-0.00056312163f, square, 0.004917484f);
    p = mg_fma(p, square, -0.026711227f);
    p = mg_fma(p, square, 0.11280175f);
    p = mg_fma(p, square, -0.37612325f);
    p = mg_fma(p, square, 0.12837912f);
    /* From 1 up, erf(x) = 1 - 2^q(x). */
    float q = mg_fma(-0.0016594073f, size, 0.021318069f);
    q = mg_fma(q, size, -0.12786552f);
    q = mg_fma(q, size, -0.9442373f);
    q = mg_fma(q, size, -1.6121165f);
    q = mg_fma(q, size, -0.0038562294f);
    float rounded = q + MG_ROUNDER, r = q - (rounded - MG_ROUNDER);
    float power = mg_fma(0.0013269406f, r, 0.009671294f);
    power = mg_fma(power, r, 0.055507112f);
    power = mg_fma(power, r, 0.24022247f);
    power = mg_fma(power, r, 0.693147f);
    power = mg_fma(power, r, 1.0f);
    float far = mg_fma(-power, mg_two_to(mg_bits_of_float(rounded)), 1.0f);
    return mg_signed_by(mg_choose(size >= 1, far, mg_fma(p, size, size)), x);
}

MG_INLINE double mg_fraction(double x) { return x - __builtin_rint(x); }

/* Return x / (2 pi), less the nearest integer. 1 / (2 pi) comes in pieces of 29 bits, whose
   products with a float are exact in a double, so this holds for the largest floats too. */
MG_INLINE double mg_turns(double x) {
    double turns = mg_fraction(x * 0x1.45f306dp-3) + mg_fraction(x * 0x1.9391054p-32);
    turns += mg_fraction(x * 0x1.4fe13abp-61);
    turns += mg_fraction(x * 0x1.d1f534dp-90);
    turns = mg_fraction(turns + mg_fraction(x * 0x1.b81b6c5p-119));
    return mg_fraction(mg_fma_double(x, 0x1.5993c439041fep-150, turns));
}

/* The sine of at most a quarter turn, either way. */
MG_INLINE float mg_sine_of_turns(double turns) {
    float r = (float)(turns * 6.283185307179586), square = r * r;
    float p = mg_fma(2.6061034e-06f, square, -0.00019809778f);
    p = mg_fma(p, square, 0.008333069f);
    p = mg_fma(p, square, -0.1666666f);
    return mg_at_least(mg_at_most(mg_fma(p * square, r, r), 1), -1);
}

MG_INLINE float mg_sinf(float x) {
    double turns = mg_turns(x), size = __builtin_fabs(turns), mirrored = 0.5 - size;
    float y = mg_signed_by(mg_sine_of_turns(mirrored < size ? mirrored : size), (float)turns);
    return mg_choose(__builtin_fabsf(x) < 0x1p-12f, x, y);
}

MG_INLINE float mg_cosf(float x) {
    float y = mg_sine_of_turns(0.25 - __builtin_fabs(mg_turns(x)));
    return mg_choose(__builtin_fabsf(x) < 0x1p-12f, 1, y);
}

/* 2^(y log2 |x|), in doubles, since the product magnifies the logarithm's error. */
MG_INLINE float mg_powf(float x, float y) {
    float size = __builtin_fabsf(x);
    int denormal = size < 0x1p-126f;
    uint32_t bits = mg_bits_of_float(size * mg_choose(denormal, 0x1p23f, 1));
    uint32_t shifted = bits - mg_bits_of_float(0.70710678f);
    float n = (float)((int32_t)shifted >> 23) - mg_choose(denormal, 23, 0);
    n = mg_choose(size == 0, -MG_INFINITY, mg_choose(size < MG_INFINITY, n, size));
    double m = mg_float_from(bits - (shifted & 0xFF800000)), s = (m - 1) / (m + 1), z = s * s;
    double p = mg_fma_double(0.3407449050429864, z, 0.4116718812200976);
    p = mg_fma_double(p, z, 0.5770835997555295);
    p = mg_fma_double(p, z, 0.9617966732585325);
    p = mg_fma_double(p, z, 2.8853900817901583);
    double t = y * mg_fma_double(p, s, (double)n);

    double rounded = t + 0x1.8p52, r = t - (rounded - 0x1.8p52);
    double q = mg_fma_double(1.5196155781844935e-05, r, 0.00015466756380796883);
    q = mg_fma_double(q, r, 0.001333393505914587);
    q = mg_fma_double(q, r, 0.009618038131824089);
    q = mg_fma_double(q, r, 0.055504103659865425);
    q = mg_fma_double(q, r, 0.24022651066563144);
    q = mg_fma_double(q, r, 0.6931471807045338);
    double scale = mg_double_of_bits((mg_bits_of_double(rounded) + 1023) << 52);
    float power = (float)(mg_fma_double(q, r, 1.0) * scale), exponent = (float)t;
    power = mg_choose(exponent > 200, MG_INFINITY, mg_choose(exponent < -200, 0, power));
    power = mg_choose((y == 0) | (x == 1) | ((size == 1) & (y == y)), 1, power);

    int whole = __builtin_truncf(y) == y, odd = whole & (__builtin_truncf(y / 2) * 2 != y);
    power = mg_signed_by(power, mg_choose(odd, x, 0));
    return mg_choose((x < 0) & (size < MG_INFINITY) & !whole, MG_NAN, power);
}
