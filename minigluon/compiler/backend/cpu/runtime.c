/* The entry points that native.py calls to run a plan. */
#define _GNU_SOURCE
#include "loops.h"
#include "memos.h"
#include "philox.h"
#include "pool.h"
#include "scratch.h"

enum { NOT_PLAIN_ARRAYS = -2 };

/* Where Python's objects keep what mg_run_arrays reads. native.py finds this out and checks it. */
typedef struct {
    int64_t type_at, size_at, items_at, data_at, tuple_type, array_type;
} object_layout;

static object_layout layout;

static void *scratch(const mg_call *call, int slot, size_t bytes) {
    void *memory = reserve(slot, bytes);
    if (!memory) __atomic_store_n(call->fault, OUT_OF_MEMORY, __ATOMIC_RELAXED);
    return memory;
}

static mg_runtime services(void) {
    return (mg_runtime){parallel, scratch, random_bits, recall, put_back, thread_limit};
}

int64_t mg_run(const table *plan, char *const *buffers, int stoppable) {
    char *arena = NULL;
    if (plan->arena_bytes && !(arena = reserve(ARENA_SLOT, plan->arena_bytes)))
        return OUT_OF_MEMORY;
    mg_runtime runtime = services();
    const int watched = stoppable && start_watching();
    if (watched) runtime.parallel = parallel_until_interrupted;
    int64_t outcome = run_table(plan, buffers, arena, &runtime);
    if (watched) stop_watching();
    release_large(LARGE_KEPT_NANOSECONDS);
    return outcome;
}

/* Run some of the steps. The arena is the caller's, since other plans may run before the rest. */
int64_t mg_run_part(const table *plan, int64_t first, int64_t stop, char *const *buffers,
                    char *arena) {
    const mg_runtime runtime = services();
    const int64_t outcome = run_steps(plan, first, stop, buffers, arena, &runtime);
    if (stop == plan->steps) release_large(LARGE_KEPT_NANOSECONDS);
    return outcome;
}

static int64_t field(const char *object, int64_t at) { return *(const intptr_t *)(object + at); }

/* Run on a Python tuple of NumPy arrays. The caller keeps it alive, and neither a tuple's items
   nor an array's data pointer change, so this needs no GIL. */
int64_t mg_run_arrays(const table *plan, const char *arrays, int stoppable) {
    if (field(arrays, layout.type_at) != layout.tuple_type ||
        field(arrays, layout.size_at) != plan->external)
        return NOT_PLAIN_ARRAYS;
    char *const *items = (char *const *)(arrays + layout.items_at), *buffers[plan->external + 1];
    for (int64_t index = 0; index < plan->external; index++) {
        if (field(items[index], layout.type_at) != layout.array_type) return NOT_PLAIN_ARRAYS;
        buffers[index] = (char *)field(items[index], layout.data_at);
    }
    return mg_run(plan, buffers, stoppable);
}

void mg_set_layout(const object_layout *found) { layout = *found; }
void mg_set_threads(int threads) { thread_limit = threads < MOST_THREADS ? threads : MOST_THREADS; }

__attribute__((constructor)) static void start(void) {
    pthread_key_create(&blocks_key, release_at_thread_exit);
    pthread_atfork(NULL, NULL, forget_members);
    pthread_atfork(lock_pins, unlock_pins, unlock_pins);
}
