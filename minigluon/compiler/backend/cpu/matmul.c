/* The step of any matrix product. */
#include "matmul.h"

void step(const mg_call *call) {
    const int64_t *args = call->args;
    product p = next_product(call, &args);
    if (!*call->fault) multiply_blocks(&p);
}
