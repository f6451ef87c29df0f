// What CUDA computes and the C library does not.
#include <math.h>

extern "C" double sim_erfinv(double y) {
    const double size = fabs(y);
    if (!(size < 1)) return size == 1 ? y * INFINITY : NAN;
    double x = sqrt(-log1p(-size * size));  // Then Newton's method.
    for (int step = 0; step < 40; step++)
        x += (size < 0.5 ? size - erf(x) : erfc(x) - (1 - size)) * exp(x * x) / M_2_SQRTPI;
    return copysign(x, y);
}

extern "C" float sim_widen(unsigned short bits, int digits) {
    const int one = 1 << (digits - 1), top = 0x7FFF / one;
    const int exponent = (bits & 0x7FFF) / one, fraction = bits % one;
    const int scale = (exponent ? exponent : 1) - top / 2 - (digits - 1);
    const float finite = ldexp(exponent ? one + fraction : fraction, scale);
    return copysignf(exponent < top ? finite : fraction ? NAN : INFINITY, bits >> 15 ? -1 : 1);
}

extern "C" unsigned short sim_narrow(double x, int digits) {
    if (x != x) return 0x7FFF;
    const int one = 1 << (digits - 1), top = 0x7FFF / one;
    const int exponent = fmin(fmax(logb(x) + top / 2, 1), top);
    const double steps = rint(ldexp(fabs(x), digits - 1 - (exponent - top / 2)));
    return (int)fmin((exponent - 1) * one + steps, top * one) | (signbit(x) ? 0x8000 : 0);
}
