/* An operand seen as (outer, length, inner), for the routines that work along one axis. */
#include "operand.h"

typedef struct {
    const char *data;
    const axis *outer, *inner;
    int64_t stride; /* Along the middle axis. */
} lines;

typedef struct {
    int64_t outer, length, inner;
} extents;

MG_INLINE lines next_lines(const char *data, const int64_t **args) {
    lines found = {.data = data};
    found.outer = next_axis(args);
    found.stride = next_axis(args)->factors[0].stride;
    found.inner = next_axis(args);
    return found;
}
