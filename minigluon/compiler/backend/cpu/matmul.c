/* The step of any matrix product. */
#include "matmul.h"

void step(const mg_call *call) {
    product p = product_of(call, (const matmul_arguments *)call->args);
    if (!*call->fault) multiply_blocks(&p);
}
