/* Adds windows back into the planes that they slid over.

   A task owns whole planes. For each tap of the kernel and each row of positions, it adds one run
   to the plane, which stays in the cache. */
#include "operand.h"

typedef struct {
    const mg_call *call;
    fold_arguments is;
    const axis *planes;
    place *from_taps, *from_rows, *to_taps, *to_rows;
    int64_t block; /* Planes in a task. */
} fold;

static void add_tap(const fold *f, number *plane, const stored *windows) {
    int64_t run = f->is.run, from_stride = f->is.from_stride, to_stride = f->is.to_stride;
    for (int64_t row = 0, rows = f->is.rows; row < rows; row++) {
        number *to = plane + f->to_rows[row].offset;
        const stored *from = windows + f->from_rows[row].offset;
        if (from_stride == 1 && to_stride == 1)
            add_numbers(to, from, run);
        else
            for (int64_t i = 0; i < run; i++) to[i * to_stride] += LOAD(from[i * from_stride]);
    }
}

static void fold_planes(const void *context, int64_t task) {
    const fold *f = context;
    int64_t size = f->is.plane_size;
    number *sums = NULL;
    if (CONVERTS && !(sums = f->call->runtime->scratch(f->call, 0, size * sizeof *sums))) return;
    int64_t end = least(f->is.planes, (task + 1) * f->block);
    for (int64_t plane = task * f->block; plane < end; plane++) {
        const stored *windows = (const stored *)f->call->data[0] + offset_of(f->planes, plane);
        stored *result = (stored *)f->call->data[1] + plane * size;
        if (!CONVERTS) sums = (number *)result;
        __builtin_memset(sums, 0, size * sizeof *sums);
        for (int64_t tap = 0; tap < f->is.taps; tap++)
            add_tap(f, sums + f->to_taps[tap].offset, windows + f->from_taps[tap].offset);
        if (CONVERTS) store_numbers(result, sums, size);
    }
}

void step(const mg_call *call) {
    fold f = {.call = call, .is = *(const fold_arguments *)call->args};
    int64_t taps = f.is.taps, rows = f.is.rows;
    f.planes = axis_of(call, f.is.from_planes);
    f.from_taps = call->runtime->scratch(call, 1, 2 * (taps + rows) * sizeof(place));
    if (!f.from_taps) return;
    f.to_taps = f.from_taps + taps, f.from_rows = f.to_taps + taps, f.to_rows = f.from_rows + rows;
    list_places(f.from_taps, axis_of(call, f.is.from_taps), 0, taps, 0);
    list_places(f.to_taps, axis_of(call, f.is.to_taps), 0, taps, 0);
    list_places(f.from_rows, axis_of(call, f.is.from_rows), 0, rows, 0);
    list_places(f.to_rows, axis_of(call, f.is.to_rows), 0, rows, 0);
    double per_plane = ((double)taps * rows * (f.is.run + 8) + f.is.plane_size) / 2;
    f.block = divide_up(f.is.planes, tasks_for(call, f.is.planes * per_plane));
    call->runtime->parallel(divide_up(f.is.planes, f.block), fold_planes, &f);
}
