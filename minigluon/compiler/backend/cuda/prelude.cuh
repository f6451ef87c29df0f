// What every generated kernel starts with: the `mg_` functions that the generators name.
// NVRTC has no standard library, and nothing here needs a header.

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

// The `round` functions give what a float would be after a store and a load.

MG_INLINE float mg_round_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
    uint32_t pair;  // With a zero in its lower half, it is the rounded float already.
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x), "f"(0.0f));
    return __uint_as_float(pair);
#else
    const uint32_t bits = __float_as_uint(x);
    return __uint_as_float((x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) & ~0xFFFFu);
#endif
}

// A bfloat16 in a float is such a pair too, so one instruction computes a * b + c and rounds it.
MG_INLINE float mg_fused_bfloat16(float a, float b, float c) {
#if __CUDA_ARCH__ >= 800
    uint32_t pair, x = __float_as_uint(a), y = __float_as_uint(b), z = __float_as_uint(c);
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(x), "r"(y), "r"(z));
    return __uint_as_float(pair);
#else
    return mg_round_bfloat16(a * b + c);
#endif
}
MG_INLINE float mg_add_bfloat16(float a, float b) { return mg_fused_bfloat16(a, 1, b); }
MG_INLINE float mg_sub_bfloat16(float a, float b) { return mg_fused_bfloat16(b, -1, a); }
MG_INLINE float mg_mul_bfloat16(float a, float b) { return mg_fused_bfloat16(a, b, -0.0f); }

// What a kernel stores has been rounded.
MG_INLINE uint16_t mg_to_bfloat16(float x) { return __float_as_uint(x) >> 16; }

MG_INLINE float mg_from_float16(uint16_t x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}

MG_INLINE uint16_t mg_to_float16(float x) {
    uint16_t narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}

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

// The one of higher rank.
MG_INLINE float mg_larger(float a, float b) {
#if __CUDA_ARCH__ >= 800
    float larger;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
    return larger;
#else
    return mg_float_rank(a) > mg_float_rank(b) ? a : b;
#endif
}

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

#define MG_LIBM(name, ...) name(__VA_ARGS__)  // CUDA overloads each for floats.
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

// The quotient of a number below 2^31. `reciprocal_of` in codegen/cuda/source.py gives the rest.
MG_INLINE int32_t mg_quotient(uint32_t x, uint32_t multiplier, uint32_t shift) {
    return (__umulhi(x, multiplier) + x) >> shift;
}

// Neighbours that move as one vector. Their address must be a multiple of their size, or of 16.

template <class T, int N, bool narrow = (sizeof(T) < 4 && N * sizeof(T) >= 4)>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) mg_pack {
    T lanes[N];
    MG_INLINE T get(int lane) const { return lanes[lane]; }
    MG_INLINE void set(int lane, T x) { lanes[lane] = x; }
};

// Narrow elements stay in whole words, or the compiler would give each a register and a move.
template <class T, int N> struct alignas(N * sizeof(T)) mg_pack<T, N, true> {
    static constexpr uint32_t bits = 8 * sizeof(T), in_word = 32 / bits, mask = (1u << bits) - 1;
    uint32_t words[N / in_word];
    MG_INLINE T get(int lane) const { return words[lane / in_word] >> lane % in_word * bits; }
    MG_INLINE void set(int lane, T x) { words[lane / in_word] |= (x & mask) << lane % in_word * bits; }
};

template <int N, class T> MG_INLINE mg_pack<T, N> mg_load(const T *from) {
    return *(const mg_pack<T, N> *)from;
}

template <int N, class T> MG_INLINE void mg_store(T *to, mg_pack<T, N> pack) {
    *(mg_pack<T, N> *)to = pack;
}

// Philox4x32-10, as ir/philox.py defines it. `key` is (seed, offset).

MG_INLINE mg_pack<uint32_t, 4> mg_philox(const int64_t *key, uint64_t draw, uint64_t group) {
    const uint64_t seed = key[0], offset = key[1] + draw;
    uint32_t a = group, b = group >> 32, c = offset, d = offset >> 32;
#pragma unroll
    for (uint32_t round = 0; round < 10; round++) {
        const uint64_t first = (uint64_t)a * 0xD2511F53u, second = (uint64_t)c * 0xCD9E8D57u;
        a = (uint32_t)(second >> 32) ^ b ^ ((uint32_t)seed + round * 0x9E3779B9u);
        c = (uint32_t)(first >> 32) ^ d ^ ((uint32_t)(seed >> 32) + round * 0xBB67AE85u);
        b = second, d = first;
    }
    return {{a, b, c, d}};
}

MG_INLINE uint32_t mg_group_of(int32_t element) { return (element >> 6 << 4) + (element & 15); }
MG_INLINE uint64_t mg_group_of(int64_t element) { return (element >> 6 << 4) + (element & 15); }

// One element of a stream.
template <class Index> MG_INLINE int32_t mg_random(const int64_t *key, uint64_t draw, Index element) {
    const mg_pack<uint32_t, 4> words = mg_philox(key, draw, mg_group_of(element));
    const uint32_t even = element & 32 ? words.lanes[2] : words.lanes[0];
    const uint32_t odd = element & 32 ? words.lanes[3] : words.lanes[1];
    return element & 16 ? odd : even;
}

// N elements from `first`, where neighbouring threads cover 64 elements together. The four words of
// a block lie 16 elements apart, in four threads. So each of those computes a quarter of the blocks
// that they share, and they transpose the words among them.
template <int N, class Index>
MG_INLINE mg_pack<int32_t, N> mg_draw(const int64_t *key, uint64_t draw, Index first) {
    const int apart = 16 / N, quarter = threadIdx.x / apart % 4;
    mg_pack<int32_t, N> result;
#pragma unroll
    for (int block = 0; block < N / 4; block++) {
        auto words = mg_philox(key, draw, mg_group_of(first) + quarter * (N / 4) + block);
#pragma unroll
        for (int bit = 1; bit < 4; bit *= 2) {
#pragma unroll
            for (int low = 0; low < 4; low++) {
                if (low & bit) continue;
                const uint32_t lower = words.lanes[low], upper = words.lanes[low + bit];
                const bool is_upper = quarter & bit;
                const uint32_t got = __shfl_xor_sync(0xFFFFFFFFu, is_upper ? lower : upper, bit * apart);
                words.lanes[low] = is_upper ? got : lower;
                words.lanes[low + bit] = is_upper ? upper : got;
            }
        }
#pragma unroll
        for (int other = 0; other < 4; other++) result.lanes[other * (N / 4) + block] = words.lanes[other];
    }
    return result;
}
