/* What every generated kernel includes: the `mg_` functions that ir/pointwise.py names.

   Each takes floats or doubles. They call libm through builtins, because <math.h> takes as long to
   parse as a small kernel takes to compile. */
#pragma once
#include "abi.h"
#include "convert.h"
#include "elementary.h"

/* The remainder has the sign of b, and is 0 where b is 0. */
MG_INLINE double mg_mod_double(double a, double b) {
    if (b == 0) return b;
    double r = __builtin_fmod(a, b);
    return r == 0 ? __builtin_copysign(0, b) : (r < 0) != (b < 0) ? r + b : r;
}
MG_INLINE float mg_modf(float a, float b) { return (float)mg_mod_double(a, b); }

MG_INLINE int64_t mg_mod_integer(int64_t a, int64_t b) {
    int64_t r = b == 0 || b == -1 ? 0 : a % b;
    return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

/* A negative power rounds toward zero. */
static inline int64_t mg_pow_integer(int64_t a, int64_t b) {
    if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;
    uint64_t power = 1;
    for (uint64_t square = a; b; b >>= 1, square *= square)
        if (b & 1) power *= square;
    return power;
}

MG_INLINE double mg_sigmoid_double(double x) { return 1 / (1 + __builtin_exp(-x)); }

/* Start within a percent, from erf(y)^2 ~ 1 - exp(-y^2 (4/pi + a y^2) / (1 + a y^2)) (Winitzki),
   and refine by Halley's method, which triples the digits each time. */
static inline double mg_erfinv_double(double x) {
    double size = __builtin_fabs(x), a = 0.147, half_root_pi = 0.886226925452758;
    if (!(size < 1)) return size == 1 ? x * MG_INFINITY : MG_NAN;
    double w = -__builtin_log((1 - size) * (1 + size)), b = 0.6366197723675814 / a - w / 2;
    double y = __builtin_sqrt(__builtin_sqrt(b * b + w / a) - b);
    if (size < 0.01) y = size * half_root_pi; /* The difference above has cancelled. */
    for (int step = 0; step < 3; step++) {
        double error = size < 0.5 ? __builtin_erf(y) - size : (1 - size) - __builtin_erfc(y);
        double newton = error * half_root_pi * __builtin_exp(y * y);
        y -= newton / (1 + y * newton);
    }
    return __builtin_copysign(y, x);
}
MG_INLINE float mg_erfinvf(float x) { return (float)mg_erfinv_double(x); }

/* Call the form for the type of `x`. Clang lets a builtin be named only in a call. */
#define MG_EITHER(x, narrow, wide, ...) \
    _Generic((x), float: narrow(__VA_ARGS__), default: wide(__VA_ARGS__))
#define MG_LIBM(name, ...) MG_EITHER((__VA_ARGS__), __builtin_##name##f, __builtin_##name, __VA_ARGS__)
#define MG_FAST(name, x) MG_EITHER(x, mg_##name##f, __builtin_##name, x)

#define mg_exp(x) MG_FAST(exp, x)
#define mg_expm1(x) MG_FAST(expm1, x)
#define mg_log(x) MG_FAST(log, x)
#define mg_log1p(x) MG_FAST(log1p, x)
#define mg_tanh(x) MG_FAST(tanh, x)
#define mg_erf(x) MG_FAST(erf, x)
#define mg_sin(x) MG_FAST(sin, x)
#define mg_cos(x) MG_FAST(cos, x)
#define mg_sigmoid(x) MG_EITHER(x, mg_sigmoidf, mg_sigmoid_double, x)
#define mg_erfinv(x) MG_EITHER(x, mg_erfinvf, mg_erfinv_double, x)
#define mg_mod(a, b) MG_EITHER((a) + (b), mg_modf, mg_mod_double, a, b)
#define mg_pow(a, b) MG_EITHER((a) + (b), mg_powf, __builtin_pow, a, b)
#define mg_hypot(a, b) MG_EITHER((a) + (b), __builtin_hypotf, __builtin_hypot, a, b)

/* These are single instructions, in vectors too. */
#define mg_fabs(x) MG_LIBM(fabs, x)
#define mg_sqrt(x) MG_LIBM(sqrt, x)
#define mg_floor(x) MG_LIBM(floor, x)
#define mg_ceil(x) MG_LIBM(ceil, x)
#define mg_trunc(x) MG_LIBM(trunc, x)

#define mg_cbrt(x) MG_LIBM(cbrt, x)
#define mg_log2(x) MG_LIBM(log2, x)
#define mg_log10(x) MG_LIBM(log10, x)
#define mg_tan(x) MG_LIBM(tan, x)
#define mg_asin(x) MG_LIBM(asin, x)
#define mg_acos(x) MG_LIBM(acos, x)
#define mg_atan(x) MG_LIBM(atan, x)
#define mg_sinh(x) MG_LIBM(sinh, x)
#define mg_cosh(x) MG_LIBM(cosh, x)
#define mg_asinh(x) MG_LIBM(asinh, x)
#define mg_acosh(x) MG_LIBM(acosh, x)
#define mg_atanh(x) MG_LIBM(atanh, x)
#define mg_tgamma(x) MG_LIBM(tgamma, x)
#define mg_lgamma(x) MG_LIBM(lgamma, x)
