/* Bit patterns, and the casts that C lacks or leaves undefined. See ir/numerics.py's `convert`. */
#pragma once
#include <stdint.h>

#define MG_INLINE static inline __attribute__((always_inline))
#define MG_NOINLINE static __attribute__((noinline))

MG_INLINE uint32_t mg_bits_of_float(float x) {
    return (union { float value; uint32_t bits; }){x}.bits;
}
MG_INLINE uint64_t mg_bits_of_double(double x) {
    return (union { double value; uint64_t bits; }){x}.bits;
}
MG_INLINE float mg_float_from(uint32_t bits) {
    return (union { uint32_t bits; float value; }){bits}.value;
}
MG_INLINE float mg_float_of_bits(int64_t bits) { return mg_float_from((uint32_t)bits); }
MG_INLINE double mg_double_of_bits(int64_t bits) {
    return (union { int64_t bits; double value; }){bits}.value;
}

/* `condition ? a : b`. From `?:` the compiler may make branches that it cannot vectorise. */
MG_INLINE uint32_t mg_choose_bits(int condition, uint32_t a, uint32_t b) {
    uint32_t mask = -(uint32_t)condition;
    return (a & mask) | (b & ~mask);
}
MG_INLINE float mg_choose(int condition, float a, float b) {
    return mg_float_from(mg_choose_bits(condition, mg_bits_of_float(a), mg_bits_of_float(b)));
}

MG_INLINE float mg_from_bfloat16(uint16_t x) { return mg_float_from((uint32_t)x << 16); }

MG_INLINE uint16_t mg_to_bfloat16(float x) {
    uint32_t bits = mg_bits_of_float(x), rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return mg_choose_bits(x != x, bits | 0x400000, rounded) >> 16;
}

MG_INLINE float mg_from_float16(uint16_t x) {
    int32_t wide = x, size = (wide & 0x7FFF) << 13;
    uint32_t normal = size + mg_choose_bits(size >= 31 << 23, 224 << 23, 112 << 23);
    /* A denormal is read with a leading one, which the subtraction takes away again. */
    uint32_t denormal = mg_bits_of_float(mg_float_from(size + (113 << 23)) - 0x1p-14f);
    uint32_t sign = (uint32_t)(wide & 0x8000) << 16;
    return mg_float_from(mg_choose_bits(size < 1 << 23, denormal, normal) | sign);
}

/* The bits of the power of two whose neighbours are as far apart as the float16s near `size`, the
   bits of a magnitude. Adding it to that magnitude rounds to nearest even. */
MG_INLINE int32_t mg_float16_rounder(int32_t size) {
    size = size < 113 << 23 ? 113 << 23 : size; /* Denormals are evenly spaced. */
    size = size > 143 << 23 ? 143 << 23 : size;
    return (size & 255 << 23) + (13 << 23);
}

MG_INLINE uint16_t mg_to_float16(float x) {
    uint32_t bits = mg_bits_of_float(x);
    int32_t size = bits & 0x7FFFFFFF, finite = size > 143 << 23 ? 143 << 23 : size;
    uint32_t rounder = mg_float16_rounder(size);
    uint32_t digits = mg_bits_of_float(mg_float_from(finite) + mg_float_from(rounder)) - rounder;
    /* Built in the upper half of a word, or the compiler would narrow each term by itself. */
    uint32_t upper = ((rounder - (126 << 23)) << 3) + (digits << 16);
    return (upper | mg_choose_bits(size > 255 << 23, 1 << 25, 0) | (bits & 1u << 31)) >> 16;
}

/* These give what a float would be after a store and a load. */
MG_INLINE float mg_round_bfloat16(float x) { return mg_from_bfloat16(mg_to_bfloat16(x)); }

MG_INLINE float mg_round_float16(float x) {
    float size = __builtin_fabsf(x);
    float rounder = mg_float_from(mg_float16_rounder(mg_bits_of_float(size)));
    /* The first product overflows where float16 does. */
    return __builtin_copysignf((size + rounder - rounder) * 0x1p112f * 0x1p-112f, x);
}

/* Toward zero, saturating, with 0 for NaN. */
#define MG_SATURATING_CAST(name, from, to, edge, most)                 \
    MG_INLINE to name(from x) {                                        \
        to inside = (to)(((x < edge) & (x > -edge)) ? x : 0);          \
        return inside | (-(to)(x >= edge) & most) | (-(to)(x <= -edge) & ~most); \
    }
MG_SATURATING_CAST(mg_float_to_int32, float, int32_t, 0x1p31f, INT32_MAX)
MG_SATURATING_CAST(mg_float_to_int64, float, int64_t, 0x1p63f, INT64_MAX)
MG_SATURATING_CAST(mg_double_to_int32, double, int32_t, 0x1p31, INT32_MAX)
MG_SATURATING_CAST(mg_double_to_int64, double, int64_t, 0x1p63, INT64_MAX)

#define mg_to_int32(x) _Generic((x), float: mg_float_to_int32, default: mg_double_to_int32)(x)
#define mg_to_int64(x) _Generic((x), float: mg_float_to_int64, default: mg_double_to_int64)(x)
