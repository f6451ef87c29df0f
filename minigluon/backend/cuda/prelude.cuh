// What every generated kernel starts with: the `mg_` functions that the generators name.
// NVRTC has no standard library, and nothing here needs a header or inline PTX.

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
static_assert(sizeof(int64_t) == 8, "long must have 64 bits");

#ifndef INT32_MAX
#define INT32_MAX 0x7FFFFFFF
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MAX 0x7FFFFFFFFFFFFFFFL
#define INT64_MIN (-INT64_MAX - 1)
#endif

#define MG_INLINE __device__ __forceinline__

// Casts. See ir/numerics.py's `convert`.

MG_INLINE float mg_float_of_bits(int64_t bits) { return __int_as_float((int32_t)bits); }
MG_INLINE double mg_double_of_bits(int64_t bits) { return __longlong_as_double(bits); }

MG_INLINE float mg_from_bfloat16(uint16_t x) { return __uint_as_float((uint32_t)x << 16); }

MG_INLINE uint16_t mg_to_bfloat16(float x) {
    const uint32_t bits = __float_as_uint(x);
    return (x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

MG_INLINE float mg_from_float16(uint16_t x) {
    const uint32_t size = (uint32_t)(x & 0x7FFF) << 13, sign = (uint32_t)(x & 0x8000) << 16;
    // The product moves the exponent's bias, and makes a denormal normal.
    const float finite = __uint_as_float(size | sign) * 0x1p112f;
    return size >= 31 << 23 ? __uint_as_float(size | sign | 0x7F800000) : finite;
}

MG_INLINE uint16_t mg_to_float16(float x) {
    const uint32_t bits = __float_as_uint(x), size = bits & 0x7FFFFFFF;
    const uint32_t normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    // Floats next to one half are as far apart as float16's denormals, so the sum rounds right.
    const uint32_t denormal = __float_as_uint(__uint_as_float(size) + 0.5f) - (126 << 23);
    const uint32_t beyond = size > 255 << 23 ? 0x7E00 : 0x7C00;
    return (size < 113 << 23 ? denormal : size < 143 << 23 ? normal : beyond) | (bits >> 16 & 0x8000);
}

// These give what a float would be after a store and a load.
MG_INLINE float mg_round_bfloat16(float x) { return mg_from_bfloat16(mg_to_bfloat16(x)); }
MG_INLINE float mg_round_float16(float x) { return mg_from_float16(mg_to_float16(x)); }

template <class Real> MG_INLINE int32_t mg_to_int32(Real x) {
    return x >= 0x1p31f ? INT32_MAX : x <= -0x1p31f ? INT32_MIN : x == x ? (int32_t)x : 0;
}
template <class Real> MG_INLINE int64_t mg_to_int64(Real x) {
    return x >= 0x1p63f ? INT64_MAX : x <= -0x1p63f ? INT64_MIN : x == x ? (int64_t)x : 0;
}

// Integers that sort as floats do, with every NaN on top.

MG_INLINE int32_t mg_flip(int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); }
MG_INLINE int64_t mg_flip(int64_t bits) { return bits ^ (bits >> 63 & INT64_MAX); }
MG_INLINE int32_t mg_float_rank(float x) { return x != x ? INT32_MAX : mg_flip(__float_as_int(x)); }
MG_INLINE int64_t mg_double_rank(double x) {
    return x != x ? INT64_MAX : mg_flip((int64_t)__double_as_longlong(x));
}
MG_INLINE float mg_float_of_rank(int32_t rank) { return __int_as_float(mg_flip(rank)); }
MG_INLINE double mg_double_of_rank(int64_t rank) { return __longlong_as_double(mg_flip(rank)); }

// The order of a stable sort, between x at i and y at j. NaN is the largest.
template <class T> MG_INLINE bool mg_goes_before(T x, int64_t i, T y, int64_t j, bool descending) {
    const bool less = x < y || (x == x && y != y), more = y < x || (y == y && x != x);
    return less || more ? more == descending : i < j;
}

// Integers that wrap. NVRTC has no -fwrapv, and would reason that an overflow cannot happen.

template <class Signed, class Unsigned> struct mg_wrapping {
    Unsigned bits;
    MG_INLINE operator Signed() const { return (Signed)bits; }
    MG_INLINE Signed operator-() const { return (Signed)(0 - bits); }
    MG_INLINE Signed operator+(mg_wrapping other) const { return (Signed)(bits + other.bits); }
    MG_INLINE Signed operator-(mg_wrapping other) const { return (Signed)(bits - other.bits); }
    MG_INLINE Signed operator*(mg_wrapping other) const { return (Signed)(bits * other.bits); }
};
MG_INLINE mg_wrapping<int32_t, uint32_t> mg_wrap(int32_t x) { return {(uint32_t)x}; }
MG_INLINE mg_wrapping<int64_t, uint64_t> mg_wrap(int64_t x) { return {(uint64_t)x}; }

// The remainder has the sign of b, and is 0 where b is 0.
MG_INLINE int64_t mg_mod_integer(int64_t a, int64_t b) {
    const int64_t r = b == 0 || b == -1 ? 0 : a % b;
    return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

// A negative power rounds toward zero.
MG_INLINE int64_t mg_pow_integer(int64_t a, int64_t b) {
    if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;
    uint64_t power = 1;
    for (uint64_t square = a; b; b >>= 1, square *= square)
        if (b & 1) power *= square;
    return power;
}

// Functions of floats or doubles. All are CUDA's accurate forms, not its fast intrinsics.

#define MG_UNARY(name)                                             \
    MG_INLINE float mg_##name(float x) { return name##f(x); }      \
    MG_INLINE double mg_##name(double x) { return name(x); }
#define MG_BINARY(name)                                                     \
    MG_INLINE float mg_##name(float a, float b) { return name##f(a, b); }   \
    MG_INLINE double mg_##name(double a, double b) { return name(a, b); }

MG_UNARY(fabs) MG_UNARY(floor) MG_UNARY(ceil) MG_UNARY(trunc) MG_UNARY(sqrt) MG_UNARY(cbrt)
MG_UNARY(exp) MG_UNARY(expm1) MG_UNARY(log) MG_UNARY(log1p) MG_UNARY(log2) MG_UNARY(log10)
MG_UNARY(sin) MG_UNARY(cos) MG_UNARY(tan) MG_UNARY(asin) MG_UNARY(acos) MG_UNARY(atan)
MG_UNARY(sinh) MG_UNARY(cosh) MG_UNARY(tanh) MG_UNARY(asinh) MG_UNARY(acosh) MG_UNARY(atanh)
MG_UNARY(erf) MG_UNARY(erfinv) MG_UNARY(tgamma) MG_UNARY(lgamma)
MG_BINARY(pow) MG_BINARY(hypot) MG_BINARY(fmod) MG_BINARY(copysign)

template <class Real> MG_INLINE Real mg_sigmoid(Real x) { return 1 / (1 + mg_exp(-x)); }

template <class Real> MG_INLINE Real mg_mod(Real a, Real b) {
    if (b == 0) return b;
    const Real r = mg_fmod(a, b);
    return r == 0 ? mg_copysign(r, b) : (r < 0) != (b < 0) ? r + b : r;
}

// One element of a Philox4x32-10 stream. backend/philox.py defines it; `key` is (seed, offset).
MG_INLINE int32_t mg_random(const int64_t *key, uint64_t draw, uint64_t element) {
    const uint64_t seed = key[0], offset = key[1] + draw, group = element / 64 * 16 + element % 16;
    uint32_t a = group, b = group >> 32, c = offset, d = offset >> 32;
#pragma unroll
    for (uint32_t round = 0; round < 10; round++) {
        const uint64_t first = (uint64_t)a * 0xD2511F53u, second = (uint64_t)c * 0xCD9E8D57u;
        a = (uint32_t)(second >> 32) ^ b ^ ((uint32_t)seed + round * 0x9E3779B9u);
        c = (uint32_t)(first >> 32) ^ d ^ ((uint32_t)(seed >> 32) + round * 0xBB67AE85u);
        b = second, d = first;
    }
    const int word = element / 16 % 4;
    return word == 0 ? a : word == 1 ? b : word == 2 ? c : d;
}

// Four neighbours, of which `count` may be fewer. They move as one vector where they are aligned.

template <class T> struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) mg_pack { T lanes[4]; };

template <class T> MG_INLINE bool mg_is_whole(const T *address, int64_t count) {
    return count >= 4 && (uint64_t)address % alignof(mg_pack<T>) == 0;
}

template <class T> MG_INLINE mg_pack<T> mg_load(const T *from, int64_t count) {
    if (mg_is_whole(from, count)) return *(const mg_pack<T> *)from;
    mg_pack<T> pack = {};
#pragma unroll
    for (int lane = 0; lane < 4; lane++)
        if (lane < count) pack.lanes[lane] = from[lane];
    return pack;
}

template <class T> MG_INLINE void mg_store(T *to, mg_pack<T> pack, int64_t count) {
    if (mg_is_whole(to, count)) {
        *(mg_pack<T> *)to = pack;
        return;
    }
#pragma unroll
    for (int lane = 0; lane < 4; lane++)
        if (lane < count) to[lane] = pack.lanes[lane];
}
