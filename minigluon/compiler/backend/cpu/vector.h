/* The width of this machine's vectors, in bytes. */
#pragma once

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

/* Before a loop of constant length: an array that it indexes can then live in registers. */
#define UNROLL _Pragma("GCC unroll 16")
