/* The step of a kernel that is a product's epilogue (fuse/epilogues.py). The kernel defines its
   `arguments`, `finish_block`, which operand is the PRODUCT, and which argument counts its COLUMNS.

   As a rule the product calls this step for each block of its sums. If it has stored them instead,
   the step runs by itself, and takes its blocks from there. */

static void finish_stored_rows(const void *context, int64_t chunk) {
    const mg_call *call = context;
    const arguments *a = (const arguments *)call->args;
    int64_t row = chunk * a->rows_per_chunk, left = a->rows - row;
    mg_block block = {.pitch = a->COLUMNS, .row = row, .last = a->COLUMNS};
    block.sums = (const float *)call->data[PRODUCT] + row * block.pitch;
    block.rows = left < a->rows_per_chunk ? left : a->rows_per_chunk;
    finish_block(call, block);
}

void step(const mg_call *call) {
    const arguments *a = (const arguments *)call->args;
    if (call->block) finish_block(call, *call->block);
    else call->runtime->parallel((a->rows - 1) / a->rows_per_chunk + 1, finish_stored_rows, call);
}
