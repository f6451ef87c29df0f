// A thread of a kernel is a fiber: a stack, and a place on it to go on from.
#if defined(__x86_64__) && !defined(PORTABLE)
typedef void *Fiber;
extern "C" __attribute__((visibility("hidden"))) void switch_fiber(Fiber *from, Fiber *to);
asm(".text\nswitch_fiber:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");

static void start_fiber(Fiber *fiber, char *stack, size_t size, void (*body)()) {
    void **top = (void **)(stack + size);
    top[-2] = (void *)body;
    *fiber = top - 8;
}
#else
#include <ucontext.h>
typedef ucontext_t Fiber;
static void switch_fiber(Fiber *from, Fiber *to) { swapcontext(from, to); }

static void start_fiber(Fiber *fiber, char *stack, size_t size, void (*body)()) {
    getcontext(fiber);
    fiber->uc_stack = {stack, 0, size};
    makecontext(fiber, body, 0);
}
#endif
