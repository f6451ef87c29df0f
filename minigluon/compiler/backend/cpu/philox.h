/* Philox4x32-10 on vectors of counters. ir/philox.py defines the stream. */
#include <stdint.h>
#include <string.h>

#include "vector.h"

/* One word in the lower half of each lane, with room for a product. The upper halves hold junk. */
typedef uint64_t wide_words __attribute__((vector_size(VECTOR_BYTES)));

enum { BLOCK = 64, BLOCK_GROUPS = 16, WIDE_LANES = VECTOR_BYTES / 8 };
/* Vectors that go through the rounds together, to hide the latency of the products. */
enum { CHAINS = WIDE_LANES == 8 ? 2 : 4 };

static inline wide_words multiply_words(wide_words words, uint64_t factor) {
    wide_words product = (wide_words){0} + factor;
    /* GCC does not see that one instruction will do. */
#if defined(__AVX2__)
    __asm__("vpmuludq %2, %1, %0" : "=v"(product) : "v"(words), "v"(product));
#elif defined(__SSE2__) && !defined(__AVX__)
    __asm__("pmuludq %1, %0" : "+x"(product) : "x"(words));
#else
    product *= words & 0xFFFFFFFF;
#endif
    return product;
}

typedef struct {
    wide_words a, b, c, d;
} counters;

static inline counters philox_round(counters x, const wide_words key[2]) {
    wide_words first = multiply_words(x.a, 0xD2511F53), second = multiply_words(x.c, 0xCD9E8D57);
    wide_words a = (second >> 32) ^ (x.b ^ key[0]), c = (first >> 32) ^ (x.d ^ key[1]);
    return (counters){a, second, c, first};
}

static inline void store_words(int32_t *bits, wide_words even, wide_words odd) {
    wide_words both = (even & 0xFFFFFFFF) | odd << 32;
    memcpy(bits, &both, sizeof both);
}

static inline void random_block(int32_t *bits, wide_words keys[10][2], uint64_t offset,
                                uint64_t block) {
    const wide_words zero = {0};
    wide_words evens;
    for (int lane = 0; lane < WIDE_LANES; lane++) evens[lane] = 2 * lane;
    for (int first = 0; first < BLOCK_GROUPS; first += CHAINS * WIDE_LANES) {
        /* Chains come in pairs, of the even and the odd groups, whose words interleave. */
        counters x[CHAINS];
        UNROLL for (int i = 0; i < CHAINS; i++) {
            uint64_t start = block * BLOCK_GROUPS, within = first + i / 2 * 2 * WIDE_LANES + i % 2;
            x[i] = (counters){evens + within + start, zero + (start >> 32), zero + offset,
                              zero + (offset >> 32)};
        }
        UNROLL for (int round = 0; round < 10; round++) {
            UNROLL for (int i = 0; i < CHAINS; i++) x[i] = philox_round(x[i], keys[round]);
        }
        UNROLL for (int i = 0; i < CHAINS; i += 2) {
            int32_t *to = bits + first + i * WIDE_LANES;
            store_words(to, x[i].a, x[i + 1].a);
            store_words(to + BLOCK_GROUPS, x[i].b, x[i + 1].b);
            store_words(to + 2 * BLOCK_GROUPS, x[i].c, x[i + 1].c);
            store_words(to + 3 * BLOCK_GROUPS, x[i].d, x[i + 1].d);
        }
    }
}

static void random_bits(int32_t *bits, uint64_t seed, uint64_t offset, int64_t first,
                        int64_t count) {
    wide_words keys[10][2];
    for (uint64_t round = 0; round < 10; round++) {
        keys[round][0] = (wide_words){0} + (seed + round * 0x9E3779B9);
        keys[round][1] = (wide_words){0} + ((seed >> 32) + round * 0xBB67AE85);
    }
    while (count > 0) {
        int64_t skip = first % BLOCK, wanted = count < BLOCK - skip ? count : BLOCK - skip;
        int32_t whole[BLOCK];
        random_block(wanted == BLOCK ? bits : whole, keys, offset, first / BLOCK);
        if (wanted < BLOCK) memcpy(bits, whole + skip, wanted * sizeof *bits);
        bits += wanted, first += wanted, count -= wanted;
    }
}
