/* Each thread's working memory, kept between runs because fresh pages are slow. */
#pragma once
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

/* Tell the address sanitizer where a block ends, since it does not follow mmap. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define USABLE(held, count)                                \
    (ASAN_POISON_MEMORY_REGION(held->memory, held->bytes), \
     ASAN_UNPOISON_MEMORY_REGION(held->memory, count))
#else
#define USABLE(held, count) (void)0
#endif

enum { ARENA_SLOT = 2, SLOTS };
enum { LARGE_BYTES = 16 << 20, NEVER_KEPT_BYTES = 1 << 30 };
static const int64_t LARGE_KEPT_NANOSECONDS = 2000000000;

typedef struct {
    void *memory;
    size_t bytes;
    int64_t needed_at; /* When a large block last served a request of about its size. */
} block;

static pthread_key_t blocks_key;

static int64_t nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void release(block *held) {
    if (held->memory) USABLE(held, held->bytes), munmap(held->memory, held->bytes);
    *held = (block){0};
}

static void release_at_thread_exit(void *blocks) {
    for (int slot = 0; slot < SLOTS; slot++) release((block *)blocks + slot);
    free(blocks);
}

/* Return at least `bytes` of this thread's block `slot`, or NULL. */
static void *reserve(int slot, size_t bytes) {
    block *blocks = pthread_getspecific(blocks_key);
    if (!blocks) {
        if (!(blocks = calloc(SLOTS, sizeof *blocks))) return NULL;
        if (pthread_setspecific(blocks_key, blocks)) return free(blocks), NULL;
    }
    block *held = blocks + slot;
    if (!held->memory || held->bytes < bytes) {
        if (bytes > SIZE_MAX / 2) return NULL;
        release(held);
        size_t roomy = bytes + bytes / 4 + (64 << 10); /* Pages cost nothing until touched. */
        void *memory = mmap(NULL, roomy, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
        if (memory == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
        if (bytes >= 4 << 20) madvise(memory, roomy, MADV_HUGEPAGE);
#endif
        *held = (block){memory, roomy, 0};
    }
    if (held->bytes >= LARGE_BYTES && bytes >= held->bytes / 4) held->needed_at = nanoseconds();
    USABLE(held, bytes);
    return held->memory;
}

/* Give back this thread's large blocks that nothing has needed for `patience` nanoseconds. */
static void release_large(int64_t patience) {
    block *blocks = pthread_getspecific(blocks_key);
    for (int slot = 0; blocks && slot < SLOTS; slot++) {
        block *held = blocks + slot;
        if (held->bytes < LARGE_BYTES) continue;
        if (held->bytes >= NEVER_KEPT_BYTES || nanoseconds() - held->needed_at >= patience)
            release(held);
    }
}
