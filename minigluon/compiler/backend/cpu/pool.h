/* The one thread pool.

   Each member is dealt a contiguous range of tasks, so that it meets the same data step after
   step, and then steals from the far end of the others' ranges. The caller is member 0. It waits
   for tasks and never for threads: a worker that is asleep or has no core delays nobody. */
#pragma once
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "abi.h"
#include "scratch.h"

enum { MOST_THREADS = 256, STACK_BYTES = 8 << 20 };
/* Waking a thread takes tens of microseconds, so a worker outwaits the Python between two plans. */
enum { SPIN_NANOSECONDS = 20000, CALLER_SPIN_NANOSECONDS = 100000, AWAKE_NANOSECONDS = 500000 };

typedef struct {
    _Alignas(128) _Atomic uint64_t range; /* Unclaimed tasks: the first, and above it the end. */
    atomic_int asleep;
    pthread_mutex_t mutex;
    pthread_cond_t alarm;
} member;

static struct {
    member members[MOST_THREADS];
    /* The job. Only a thread that holds one of its tasks may read it: the job cannot end then. */
    mg_task *task;
    const void *context;
    int64_t base;
    atomic_int dealt; /* How many members have a range. */
    _Alignas(128) _Atomic int64_t unfinished;
    _Alignas(128) atomic_int busy;
    int started; /* Members that exist. */
} pool;

static atomic_int thread_limit = 1;

static inline void relax(void) {
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static int holds_tasks(uint64_t range) { return (uint32_t)range < range >> 32; }
static int has_tasks(member *self) { return holds_tasks(self->range); }
static int job_is_done(member *self) { return (void)self, pool.unfinished == 0; }

static int spin_until(int (*ready)(member *), member *self, int64_t patience) {
    for (int64_t deadline = 0;;) {
        for (int turn = 0; turn < 32; turn++) {
            if (ready(self)) return 1;
            relax();
        }
        int64_t now = nanoseconds();
        if (!deadline) deadline = now + patience;
        if (now >= deadline) return 0;
    }
}

/* `asleep` is set before `ready` is read, and `wake` reads it after making `ready` true, so one of
   the two sees the other. */
static void sleep_unless(int (*ready)(member *), member *self) {
    pthread_mutex_lock(&self->mutex);
    self->asleep = 1;
    if (!ready(self)) pthread_cond_wait(&self->alarm, &self->mutex);
    self->asleep = 0;
    pthread_mutex_unlock(&self->mutex);
}

static void wake(member *other) {
    if (!other->asleep || !atomic_exchange(&other->asleep, 0)) return;
    pthread_mutex_lock(&other->mutex); /* Once this is free, the sleeper is waiting. */
    pthread_mutex_unlock(&other->mutex);
    pthread_cond_signal(&other->alarm);
}

/* Take a task from one end of a range. Return -1 if there is none. */
static int64_t claim(member *owner, int from_front) {
    uint64_t range = owner->range;
    while (holds_tasks(range)) {
        uint64_t rest = from_front ? range + 1 : range - (UINT64_C(1) << 32);
        if (atomic_compare_exchange_weak(&owner->range, &range, rest))
            return from_front ? (uint32_t)range : rest >> 32;
    }
    return -1;
}

static void run_tasks(int self) {
    int64_t done = 0;
    for (int turn = 0, dealt = pool.dealt; turn < dealt; turn++) {
        member *owner = &pool.members[(self + turn) % dealt];
        for (int64_t index; (index = claim(owner, turn == 0)) >= 0; done++)
            pool.task(pool.context, pool.base + index);
    }
    if (done && atomic_fetch_sub(&pool.unfinished, done) == done && self) wake(&pool.members[0]);
}

static void *work(void *argument) {
    member *self = argument;
    for (;;) {
        if (!spin_until(has_tasks, self, SPIN_NANOSECONDS)) {
            /* Stay awake, but let any other thread that wants this core have it. */
            int64_t deadline = nanoseconds() + AWAKE_NANOSECONDS;
            while (!has_tasks(self) && nanoseconds() < deadline) sched_yield();
            if (!has_tasks(self)) {
                release_large(0);
                sleep_unless(has_tasks, self);
            }
        }
        run_tasks(self - pool.members);
    }
    return NULL;
}

/* Return how many members there are, up to `wanted`. The system may refuse threads. */
static int start_members(int wanted) {
    while (pool.started < wanted) {
        member *next = &pool.members[pool.started];
        pthread_mutex_init(&next->mutex, NULL);
        pthread_cond_init(&next->alarm, NULL);
        if (pool.started) {
            pthread_t thread;
            pthread_attr_t attributes;
            sigset_t all, before;
            pthread_attr_init(&attributes);
            pthread_attr_setstacksize(&attributes, STACK_BYTES);
            sigfillset(&all); /* Signals are for Python's threads. */
            pthread_sigmask(SIG_SETMASK, &all, &before);
            int refused = pthread_create(&thread, &attributes, work, next);
            pthread_sigmask(SIG_SETMASK, &before, NULL);
            pthread_attr_destroy(&attributes);
            if (refused) return pool.started;
        }
        pool.started++;
    }
    return wanted;
}

/* A forked child has none of the workers, and starts its own when it needs them. */
static void forget_members(void) {
    for (int index = 0; index < MOST_THREADS; index++)
        pool.members[index].range = 0, pool.members[index].asleep = 0;
    pool.started = 0, pool.dealt = 0, pool.busy = 0; /* Clang refuses a chain of atomics. */
}

static void parallel(int64_t count, mg_task *task, const void *context) {
    int wanted = thread_limit;
    if (count < 2 || wanted < 2 || atomic_exchange(&pool.busy, 1)) {
        for (int64_t index = 0; index < count; index++) task(context, index);
        return;
    }
    int dealt = start_members(count < wanted ? count : wanted);
    pool.task = task, pool.context = context, pool.dealt = dealt;
    for (pool.base = 0; pool.base < count; pool.base += INT32_MAX) { /* A range has 32 bits. */
        uint64_t batch = count - pool.base < INT32_MAX ? count - pool.base : INT32_MAX;
        pool.unfinished = batch;
        for (int index = 0; index < dealt; index++)
            pool.members[index].range = batch * index / dealt | batch * (index + 1) / dealt << 32;
        for (int index = 1; index < dealt; index++) wake(&pool.members[index]);
        run_tasks(0);
        if (!spin_until(job_is_done, pool.members, CALLER_SPIN_NANOSECONDS))
            while (pool.unfinished) sleep_unless(job_is_done, pool.members);
    }
    pool.busy = 0;
}
