/* Memos: what routines make of weights that do not change, such as a product's packed panels.

   Python pins the memory of such weights, and unpins it before any of it is written (see
   backend/watching.py). In between, a routine that asks for the same memo again gets it ready made.
   A memo only spares work: a result has the same bits with it as without. */
#pragma once
#include <string.h>

#include "pool.h"

/* Memos double the memory of their weights, so those of a large model get none past this. */
enum { MOST_MEMO_BYTES = 192 << 20 };

typedef struct memo {
    struct memo *next;
    int64_t users; /* Its pin, and each routine that is reading it. */
    size_t bytes, key_bytes;
    _Alignas(64) char contents[]; /* After them comes the key. */
} memo;

typedef struct pin {
    struct pin *next;
    memo *memos;
    int64_t number, count;
    struct {
        uintptr_t start, end;
    } spans[];
} pin;

static pthread_mutex_t pins_mutex = PTHREAD_MUTEX_INITIALIZER;
static pin *_Atomic pins; /* The oldest first. */
static _Atomic size_t memo_bytes;

static void lock_pins(void) { pthread_mutex_lock(&pins_mutex); }
static void unlock_pins(void) { pthread_mutex_unlock(&pins_mutex); }

static size_t size_of_memo(size_t bytes, size_t key_bytes) {
    return sizeof(memo) + bytes + key_bytes;
}

static void put_back(const void *contents) {
    memo *it = (memo *)((char *)contents - offsetof(memo, contents));
    if (__atomic_sub_fetch(&it->users, 1, __ATOMIC_ACQ_REL)) return;
    memo_bytes -= it->bytes;
    munmap(it, size_of_memo(it->bytes, it->key_bytes));
}

/* Each pin has a new `number`, above 0. `bounds` has two words for a span. */
void mg_pin(int64_t number, const uintptr_t *bounds, int64_t count) {
    pin *made = calloc(1, sizeof *made + count * sizeof *made->spans);
    if (!made) return;
    memcpy(made->spans, bounds, count * sizeof *made->spans);
    made->number = number, made->count = count;
    lock_pins();
    pin *last = pins;
    while (last && last->next) last = last->next;
    if (last) last->next = made;
    else pins = made;
    unlock_pins();
}

void mg_unpin(int64_t number) {
    lock_pins();
    pin *before = NULL, *it = pins;
    while (it && it->number != number) before = it, it = it->next;
    if (it && before) before->next = it->next;
    else if (it) pins = it->next;
    unlock_pins();
    for (memo *each = it ? it->memos : NULL, *next; each; each = next) {
        next = each->next;
        put_back(each->contents);
    }
    free(it);
}

size_t mg_memo_bytes(void) { return memo_bytes; }

static pin *pin_of(const void *address) {
    for (pin *it = pins; it; it = it->next)
        for (int64_t i = 0; i < it->count; i++)
            if (it->spans[i].start <= (uintptr_t)address && (uintptr_t)address < it->spans[i].end)
                return it;
    return NULL;
}

static memo *borrow_from(const pin *owner, const mg_recipe *recipe) {
    for (memo *it = owner->memos; it; it = it->next)
        if (it->key_bytes == recipe->key_bytes &&
            !memcmp(it->contents + it->bytes, recipe->key, it->key_bytes))
            return __atomic_add_fetch(&it->users, 1, __ATOMIC_RELAXED), it;
    return NULL;
}

static memo *new_memo(const mg_recipe *recipe) {
    size_t size = size_of_memo(recipe->bytes, recipe->key_bytes);
    memo *it = MAP_FAILED;
    if ((memo_bytes += recipe->bytes) <= MOST_MEMO_BYTES)
        it = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (it == MAP_FAILED) return memo_bytes -= recipe->bytes, NULL;
#ifdef MADV_HUGEPAGE
    madvise(it, size, MADV_HUGEPAGE);
#endif
    it->users = 1, it->bytes = recipe->bytes, it->key_bytes = recipe->key_bytes;
    memcpy(it->contents + it->bytes, recipe->key, recipe->key_bytes);
    *recipe->contents = it->contents;
    parallel(recipe->tasks, recipe->fill, recipe->context); /* Ctrl-C must not cut this short. */
    return it;
}

static void *recall(const mg_recipe *recipe) {
    if (!pins) return NULL;
    lock_pins();
    pin *owner = pin_of(recipe->operand);
    int64_t number = owner ? owner->number : 0;
    memo *it = owner ? borrow_from(owner, recipe) : NULL;
    unlock_pins();
    if (it) return it->contents;
    if (!number || !(it = new_memo(recipe))) return NULL;

    /* Meanwhile another thread may have taken the pin away, or made the same memo. */
    lock_pins();
    owner = pin_of(recipe->operand);
    if (owner && owner->number == number) {
        memo *twin = borrow_from(owner, recipe);
        if (twin) put_back(twin->contents);
        else it->users++, it->next = owner->memos, owner->memos = it;
    }
    unlock_pins();
    return it->contents;
}
