/* The step that repeats tables. Its operands are each loop's buffers, and then any guard. */
#include "table.h"

typedef struct {
    int64_t body, count, guarded, buffers; /* The last buffer is the body's arena. */
    struct {
        int64_t bytes, mask; /* In step t, the buffer lies (t & mask) * bytes further on. */
    } moves[];
} loop;

typedef struct {
    const mg_call *call;
    mg_runtime runtime;
    int64_t *outcomes;
} loop_tasks;

static void run_loop(const void *context, int64_t index) {
    const loop_tasks *tasks = context;
    const loop *it = (const loop *)(tasks->call->args + 2);
    char *const *data = tasks->call->data;
    for (int64_t passed = 0; passed < index; passed++) {
        data += it->buffers + it->guarded;
        it = (const loop *)(it->moves + it->buffers);
    }
    char *buffers[it->buffers];
    int64_t count = it->guarded && !*data[it->buffers] ? 0 : it->count, outcome = 0;
    for (int64_t t = 0; t < count && !outcome; t++) {
        for (int64_t i = 0; i < it->buffers; i++)
            buffers[i] = data[i] + (t & it->moves[i].mask) * it->moves[i].bytes;
        outcome = run_table((const table *)it->body, buffers, buffers[it->buffers - 1],
                            &tasks->runtime);
    }
    tasks->outcomes[index] = outcome;
}

/* The args start with the number of loops, and whether their steps are light. A fault's code is
   the body's outcome * loops + loop. */
void mg_run_loops(const mg_call *call) {
    int64_t loops = call->args[0], light = call->args[1], outcomes[loops];
    loop_tasks tasks = {call, *call->runtime, __builtin_memset(outcomes, 0, sizeof outcomes)};
    /* A thread for each loop needs no meeting after each step, and keeps its weights in cache. */
    if (loops > 1 && (light || loops % call->runtime->threads == 0)) {
        tasks.runtime.threads = 1;
        call->runtime->parallel(loops, run_loop, &tasks);
    } else {
        for (int64_t index = 0; index < loops; index++) run_loop(&tasks, index);
    }
    for (int64_t index = loops - 1; index >= 0; index--)
        if (outcomes[index])
            *call->fault = outcomes[index] > 0 ? outcomes[index] * loops + index : outcomes[index];
}
