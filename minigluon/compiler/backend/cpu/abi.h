/* How a plan's steps, generated or written by hand, meet the runtime that calls them. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct mg_runtime mg_runtime;

typedef struct mg_epilogue mg_epilogue;

/* Final sums of a product: `rows` rows from `row` on, in the columns from `first` up to `last`.
   The rows of a batch are counted on from one item to the next. */
typedef struct {
    const float *sums;
    int64_t pitch, row, rows, first, last;
} mg_block;

/* One call of one step. */
typedef struct {
    char *const *data;   /* Each operand's element 0. */
    const int64_t *args; /* Sizes, strides (in elements) and the bits of scalars. */
    const mg_runtime *runtime;
    int64_t *fault;      /* A step that meets a user's error stores a positive code here. */
    mg_epilogue *epilogue; /* For a product, the next step, if that is its epilogue. */
    const mg_block *block; /* For an epilogue, the sums, if the product is calling it. */
} mg_call;

typedef void mg_step(const mg_call *call);
typedef void mg_task(const void *context, int64_t index);

struct mg_epilogue {
    mg_step *step;
    mg_call call;
    int is_taken; /* The product says here that it gives all its sums to this, and stores none. */
};

/* How to make a memo of an operand: see memos.h. */
typedef struct {
    const void *operand, *key; /* The key holds all that the memo depends on, but for the data. */
    size_t key_bytes, bytes;
    void **contents; /* Where `fill` will find the memo's address. */
    int64_t tasks;
    mg_task *fill;
    const void *context;
} mg_recipe;

struct mg_runtime {
    /* Run task(context, 0 .. count - 1), on any threads, and return when all are done. */
    void (*parallel)(int64_t count, mg_task *task, const void *context);
    /* This thread's own memory, aligned to 64 bytes and valid until it asks for the same slot
       again. Tasks use slot 0; a step uses slot 1 for what its tasks share. Out of memory, it
       stores -1 in *call->fault and returns NULL, and the caller just returns. */
    void *(*scratch)(const mg_call *call, int slot, size_t bytes);
    /* Elements first .. first + count - 1 of a random stream: see ir/philox.py. */
    void (*random)(int32_t *bits, uint64_t seed, uint64_t offset, int64_t first, int64_t count);
    /* Return a memo, which is made if need be, or NULL if the operand may change or there is no
       room. It is aligned to 64 bytes, and valid until it is put back. */
    void *(*recall)(const mg_recipe *recipe);
    void (*put_back)(const void *memo);
    int64_t threads;
};
