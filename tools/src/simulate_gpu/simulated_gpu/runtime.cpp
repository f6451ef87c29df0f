// Runs the threads of a kernel in turn, and judges each memory access that they make.
//
// Every byte has a stamp: the tick of the clock at which a thread last wrote it. The clock ticks
// whenever a thread starts or resumes. Each warp runs to its next barrier before the next warp
// starts, so a stamp alone tells whether a barrier lies between that write and now.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "fibers.h"
#include "numbers.h"

typedef uint32_t Stamp;
enum : Stamp { UNOWNED, UNSET, SET };  // As in memory.py. Ticks come after these.
const size_t STACK = 65536 + 192, MOST_SHARED = 232448;
const uint16_t POISON = 0x7FF5;

struct Triple { unsigned x, y, z; };
struct Launch {  // As in kernels.py.
    void (*kernel)(void **);
    void **arguments;
    char *arenas;
    Stamp *stamps;
    size_t arena_size, device, backward, dynamic_size;
    char *image, *shared, *image_end, *parameters, *parameters_end;
    Triple grid, block;
};
enum State { NEW, READY, AT_BARRIER, AT_WARP, DONE };
struct Thread {
    Fiber fiber;
    State state;
    char *stack;
    unsigned mask, votes;
    int line, from;
    uint64_t offered, got;
};

extern "C" {
Triple threadIdx, blockIdx, blockDim, gridDim;
alignas(16) char sim_dynamic_shared[MOST_SHARED];
Stamp sim_clock = SET;
}
static Launch launch;
static Thread threads[1024], *current;
static Fiber scheduler;
alignas(64) static char stacks[1024][STACK];
static char *spare_stacks[1024], fault[400];
static int spares;
static bool fenced;
static Stamp launch_start, block_start, barrier_start, warp_start, round_start;
static Stamp shared_writes[2 * MOST_SHARED], shared_reads[2 * MOST_SHARED];

static void describe(const char *what) {
    snprintf(fault, sizeof fault, "%s, in thread (%u, %u, %u) of block (%u, %u, %u)", what,
             threadIdx.x, threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z);
}

extern "C" void sim_trap(const char *what) {
    describe(what);
    switch_fiber(&current->fiber, &scheduler);
}

// Memory

enum Kind { READ, WRITE, ATOMIC };

static void refuse(Kind kind, size_t size, const char *what) {
    char text[300];
    snprintf(text, sizeof text, "a %zu-byte %s %s", size, kind == READ ? "read" : "write", what);
    sim_trap(text);
}

static inline bool races(Stamp stamp) {
    if (stamp < launch_start || stamp == sim_clock) return false;
    return stamp < block_start || (stamp >= barrier_start && stamp < warp_start) ||
           stamp >= round_start;
}

static inline void check_shared(size_t offset, size_t size, Kind kind) {
    for (size_t i = offset; i < offset + size; i++) {
        if (kind != WRITE && shared_writes[i] == UNSET)
            refuse(kind, size, "of unset shared memory (is a barrier missing?)");
        if (races(kind == WRITE ? shared_reads[i] : shared_writes[i]))
            refuse(kind, size, "of shared memory races with another thread: a barrier is missing");
        if (kind != READ) shared_writes[i] = kind == WRITE ? sim_clock : SET;
        else if (!races(shared_reads[i])) shared_reads[i] = sim_clock;
    }
}

static void check_global(size_t offset, size_t size, Kind kind) {
    if (offset / launch.arena_size != launch.device) refuse(kind, size, "of another device's memory");
    Stamp *stamps = launch.stamps + offset;
    for (size_t i = 0; i < size; i++) {
        if (stamps[i] == UNOWNED)
            refuse(kind, size, "out of bounds: past the end, before the start, or in freed memory");
        if (kind != WRITE && stamps[i] == UNSET) refuse(kind, size, "of unset memory");
        if (kind != WRITE && !fenced && races(stamps[i]))
            refuse(kind, size, "races with another thread's write: a barrier or atomic is missing");
        if (kind != READ) stamps[i] = kind == WRITE ? sim_clock : SET;
    }
}

static inline bool within(const void *at, const void *start, size_t size) {
    return (size_t)((char *)at - (char *)start) < size;
}

static inline void check(const void *pointer, size_t size, size_t alignment, Kind kind) {
    const char *at = (char *)pointer;
    if (within(at, current->stack, STACK)) return;
    if ((size_t)at % alignment) refuse(kind, size, "at a misaligned address");
    if (within(at, launch.arenas, 2 * launch.arena_size))
        check_global(at - launch.arenas, size, kind);
    else if (within(at, launch.shared, launch.image_end - launch.shared))
        check_shared(MOST_SHARED + (at - launch.shared), size, kind);
    else if (within(at, sim_dynamic_shared, MOST_SHARED)) {
        if (at + size > sim_dynamic_shared + launch.dynamic_size)
            refuse(kind, size, "out of bounds of the dynamic shared memory");
        check_shared(at - sim_dynamic_shared, size, kind);
    } else if (!within(at, &threadIdx, 12) && !within(at, &blockIdx, 12) &&
               !within(at, &blockDim, 12) && !within(at, &gridDim, 12) &&
               !within(at, launch.image, launch.image_end - launch.image) &&
               !within(at, launch.parameters, launch.parameters_end - launch.parameters))
        refuse(kind, size, (size_t)at < 4096 ? "through a null pointer" : "through a host pointer");
}

#define HOOKS(n)                                                      \
    void __tsan_read##n(void *at) { check(at, n, n, READ); }          \
    void __tsan_write##n(void *at) { check(at, n, n, WRITE); }
extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void *at, size_t size) { check(at, size, 1, READ); }
void __tsan_write_range(void *at, size_t size) { check(at, size, 1, WRITE); }
void __tsan_init() {}
void __tsan_func_exit() {}
void __tsan_func_entry() {
    if ((char *)__builtin_frame_address(0) < current->stack + 8192) sim_trap("a stack overflow");
}
void __ubsan_handle_out_of_bounds() { sim_trap("an index out of bounds of a shared or local array"); }
void __ubsan_handle_divrem_overflow() { sim_trap("an integer division by zero"); }
void __ubsan_handle_float_cast_overflow() { sim_trap("a cast to an integer that cannot hold it"); }
void sim_atomic(void *at, size_t size) { check(at, size, size, ATOMIC); }
void sim_fence() { fenced = true; }  // Such a kernel orders its own blocks.
void sim_fill(void *to, int byte, size_t size) { check(to, size, 1, WRITE), memset(to, byte, size); }
void sim_copy(void *to, void *from, size_t size) {
    check(from, size, 1, READ), check(to, size, 1, WRITE), memcpy(to, from, size);
}

// Threads

static void wait(State state) {
    current->state = state;
    switch_fiber(&current->fiber, &scheduler);
}

int sim_lane() { return (current - threads) % 32; }
void sim_barrier(int line) { current->line = line, wait(AT_BARRIER); }

void sim_shuffle(unsigned mask, void *value, size_t size, int from) {
    if (!(mask >> sim_lane() & 1)) sim_trap("a shuffle or vote whose mask leaves out its own lane");
    current->mask = mask, current->from = from, current->offered = 0;
    memcpy(&current->offered, value, size);
    wait(AT_WARP);
    memcpy(value, &current->got, size);
}

unsigned sim_ballot(unsigned mask, int vote) {
    sim_shuffle(mask, &vote, sizeof vote, sim_lane());
    return current->votes;
}
}

static void thread_body() { launch.kernel(launch.arguments), wait(DONE); }

static void resume(int i) {
    current = &threads[i];
    threadIdx = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
    sim_clock++;
    if (current->state == NEW) {
        current->stack = spare_stacks[--spares];
        start_fiber(&current->fiber, current->stack, STACK, thread_body);
    }
    switch_fiber(&scheduler, &current->fiber);
    if (current->state == DONE) spare_stacks[spares++] = current->stack;
}

// Completes the shuffles at which all of their lanes have arrived. Returns whether there were any.
static bool exchange(Thread *warp, int lanes) {
    bool waiting = false, released = false;
    for (int first = 0; first < lanes; first++) {
        if (warp[first].state != AT_WARP) continue;
        unsigned mask = warp[first].mask, here = 0, gone = 0, votes = 0;
        for (int i = 0; i < lanes; i++) {
            here |= (warp[i].state == AT_WARP && warp[i].mask == mask) << i;
            gone |= (warp[i].state == DONE) << i;
            votes |= (warp[i].offered != 0) << i;
        }
        waiting = true;
        if (mask & ~here & ~gone & ~0u >> (32 - lanes)) continue;
        for (int i = 0; i < lanes; i++) {
            if (!(here >> i & 1)) continue;
            const int from = warp[i].from;
            if ((gone & mask) >> from & 1) return describe("a shuffle that some lanes skip"), false;
            warp[i].got = here >> from & 1 ? warp[from].offered : POISON * 0x0001000100010001;
            warp[i].votes = votes & here, warp[i].state = READY, released = true;
        }
    }
    if (waiting && !released) describe("a shuffle that some lanes skip");
    return released;
}

static size_t turn(size_t i, size_t count) { return launch.backward ? count - 1 - i : i; }

static void run_warp(int first, int lanes) {
    warp_start = sim_clock + 1;
    do {
        round_start = sim_clock + 1;
        for (int i = 0; i < lanes && !*fault; i++)
            if (threads[first + turn(i, lanes)].state <= READY) resume(first + turn(i, lanes));
    } while (!*fault && exchange(threads + first, lanes));
}

static void forget_shared(size_t offset, size_t size) {
    for (size_t i = offset; i < offset + size; i++) shared_writes[i] = UNSET, shared_reads[i] = SET;
}

static void run_block(int count) {
    forget_shared(0, launch.dynamic_size);
    forget_shared(MOST_SHARED, launch.image_end - launch.shared);
    for (int i = 0; i < count; i++) threads[i].state = NEW;
    block_start = sim_clock + 1;
    while (true) {
        barrier_start = sim_clock + 1;
        for (int i = 0, warps = (count + 31) / 32; i < warps && !*fault; i++) {
            const int first = 32 * turn(i, warps);
            run_warp(first, count - first < 32 ? count - first : 32);
        }
        const State state = threads[0].state;
        for (int i = 0; i < count && !*fault; i++)
            if (threads[i].state != state || (state != DONE && threads[i].line != threads[0].line))
                describe("a barrier that some threads skip");
        if (*fault || state == DONE) return;
        for (int i = 0; i < count; i++) threads[i].state = READY;
    }
}

// Returns the first fault, or an empty text.
extern "C" const char *sim_launch(const Launch *given) {
    launch = *given, gridDim = launch.grid, blockDim = launch.block;
    *fault = 0, fenced = false, launch_start = sim_clock + 1;
    for (spares = 0; spares < 1024; spares++) spare_stacks[spares] = stacks[spares];
    const size_t blocks = (size_t)gridDim.x * gridDim.y * gridDim.z;
    for (size_t i = 0; i < blocks && !*fault; i++) {
        const size_t b = turn(i, blocks), row = b / gridDim.x;
        blockIdx = {unsigned(b % gridDim.x), unsigned(row % gridDim.y), unsigned(row / gridDim.y)};
        run_block(blockDim.x * blockDim.y * blockDim.z);
    }
    return fault;
}
