/* How a plan's steps, generated or written by hand, meet the runtime that calls them. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct mg_runtime mg_runtime;

/* One call of one step. */
typedef struct {
    char *const *data;   /* Each operand's element 0. */
    const int64_t *args; /* Sizes, strides (in elements) and the bits of scalars. */
    const mg_runtime *runtime;
    int64_t *fault;      /* A step that meets a user's error stores a positive code here. */
} mg_call;

typedef void mg_step(const mg_call *call);
typedef void mg_task(const void *context, int64_t index);

struct mg_runtime {
    /* Run task(context, 0 .. count - 1), on any threads, and return when all are done. */
    void (*parallel)(int64_t count, mg_task *task, const void *context);
    /* This thread's own memory, aligned to 64 bytes and valid until it asks for the same slot
       again. Tasks use slot 0; a step uses slot 1 for what its tasks share. Out of memory, it
       stores -1 in *call->fault and returns NULL, and the caller just returns. */
    void *(*scratch)(const mg_call *call, int slot, size_t bytes);
    /* Elements first .. first + count - 1 of a random stream: see ir/philox.py. */
    void (*random)(int32_t *bits, uint64_t seed, uint64_t offset, int64_t first, int64_t count);
    int64_t threads;
};
