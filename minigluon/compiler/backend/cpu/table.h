/* A table of steps, which native.py lays out. */
#include "interrupt.h"

enum { OUT_OF_MEMORY = -1, INTERRUPTED = -3 };

typedef struct {
    int64_t steps, external, arena_bytes, most_operands;
    int64_t records[]; /* After them come the steps' args. */
} table;

typedef struct {
    int64_t function, writes_state, has_epilogue, operands;
    int64_t args_at; /* In words, from the start of the table. Steps may share their args. */
    int64_t words[]; /* A buffer (-1 for the arena) and an offset for each operand. */
} record;

/* List the addresses of a step's operands in `data`, and return the next record. */
static const record *locate(const record *it, char **data, char *const *buffers, char *arena) {
    const int64_t *word = it->words;
    for (int64_t operand = 0; operand < it->operands; operand++, word += 2)
        data[operand] = (word[0] < 0 ? arena : buffers[word[0]]) + word[1];
    return (const record *)word;
}

/* Run the steps from `first` to before `stop`, which must not part a step from its epilogue.
   Return 0, OUT_OF_MEMORY, INTERRUPTED, or a step's fault as code * steps + step. */
static int64_t run_steps(const table *plan, int64_t first, int64_t stop, char *const *buffers,
                         char *arena, const mg_runtime *runtime) {
    char *data[plan->most_operands + 1], *data_of_epilogue[plan->most_operands + 1];
    const int64_t *words = (const int64_t *)plan;
    const record *it = (const record *)plan->records;
    const int watched = runtime->parallel == parallel_until_interrupted;
    mg_runtime to_the_end = *runtime;
    to_the_end.parallel = parallel;
    for (int64_t step = 0; step < first; step++)
        it = (const record *)(it->words + 2 * it->operands);
    for (int64_t step = first, fault = 0; step < stop; step++) {
        const record *next = locate(it, data, buffers, arena), *after_epilogue = NULL;
        mg_call call = {data, words + it->args_at, it->writes_state ? &to_the_end : runtime, &fault};
        mg_epilogue epilogue;
        if (it->has_epilogue) {
            after_epilogue = locate(next, data_of_epilogue, buffers, arena);
            mg_call its_call = {data_of_epilogue, words + next->args_at, runtime, &fault};
            epilogue = (mg_epilogue){(mg_step *)next->function, its_call};
            call.epilogue = &epilogue;
        }
        ((mg_step *)it->function)(&call);
        if (watched && interrupted) return INTERRUPTED;
        if (fault) return fault > 0 ? fault * plan->steps + step : fault;
        if (call.epilogue && epilogue.is_taken) next = after_epilogue, step++;
        it = next;
    }
    return 0;
}

static int64_t run_table(const table *plan, char *const *buffers, char *arena,
                         const mg_runtime *runtime) {
    return run_steps(plan, 0, plan->steps, buffers, arena, runtime);
}
