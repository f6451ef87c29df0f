/* Ctrl-C during a long run. Python acts on a signal only between its own instructions, so a handler
   in front of Python's notes it too, and the run gives up at its next task or step. */
#pragma once
#include <signal.h>
#include <stdatomic.h>

#include "pool.h"

static atomic_int interrupted;
static struct sigaction pythons_action;

static void note_interrupt(int number, siginfo_t *details, void *context) {
    if (pythons_action.sa_flags & SA_SIGINFO)
        pythons_action.sa_sigaction(number, details, context);
    else
        pythons_action.sa_handler(number);
    interrupted = 1;
}

/* Only Python's main thread watches, so there is one watch at a time. Return whether it began. */
static int start_watching(void) {
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action)) return 0;
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return 0;
    if (action.sa_sigaction != note_interrupt) pythons_action = action; /* Ours outlives a fork. */
    interrupted = 0;
    action.sa_sigaction = note_interrupt, action.sa_flags |= SA_SIGINFO;
    return !sigaction(SIGINT, &action, NULL);
}

static void stop_watching(void) { sigaction(SIGINT, &pythons_action, NULL); }

typedef struct {
    mg_task *task;
    const void *context;
} watched_job;

static void unless_interrupted(const void *context, int64_t index) {
    const watched_job *job = context;
    if (!interrupted) job->task(job->context, index);
}

/* The `parallel` of a run that is watched. */
static void parallel_until_interrupted(int64_t count, mg_task *task, const void *context) {
    parallel(count, unless_interrupted, &(watched_job){task, context});
}
