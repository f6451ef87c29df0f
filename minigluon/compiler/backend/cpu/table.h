/* A table of steps, which native.py lays out. */
#include "interrupt.h"

enum { OUT_OF_MEMORY = -1, INTERRUPTED = -3 };

typedef struct {
    int64_t steps, external, arena_bytes, most_operands;
    int64_t records[]; /* After them come the steps' args. */
} table;

typedef struct {
    int64_t function, writes_state, operands;
    int64_t args_at; /* In words, from the start of the table. Steps may share their args. */
    int64_t words[]; /* A buffer (-1 for the arena) and an offset for each operand. */
} record;

/* Return 0, OUT_OF_MEMORY, INTERRUPTED, or a step's fault as code * steps + step. */
static int64_t run_table(const table *plan, char *const *buffers, char *arena,
                         const mg_runtime *runtime) {
    char *data[plan->most_operands + 1];
    const record *next = (const record *)plan->records;
    const int watched = runtime->parallel == parallel_until_interrupted;
    mg_runtime to_the_end = *runtime;
    to_the_end.parallel = parallel;
    for (int64_t step = 0, fault = 0; step < plan->steps; step++) {
        const int64_t *word = next->words;
        for (int64_t operand = 0; operand < next->operands; operand++, word += 2)
            data[operand] = (word[0] < 0 ? arena : buffers[word[0]]) + word[1];
        const int64_t *args = (const int64_t *)plan + next->args_at;
        const mg_call call = {data, args, next->writes_state ? &to_the_end : runtime, &fault};
        ((mg_step *)next->function)(&call);
        if (watched && interrupted) return INTERRUPTED;
        if (fault) return fault > 0 ? fault * plan->steps + step : fault;
        next = (const record *)word;
    }
    return 0;
}
