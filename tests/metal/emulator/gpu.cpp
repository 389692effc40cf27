// Threadgroups run one after another. The threads of one are fibers, each of which runs until it must wait for others.

#include "gpu.h"

#include <bit>
#include <cstring>
#include <utility>

#include "settings.h"

#ifndef __x86_64__
#error "switch_stacks is written for x86-64"
#endif

// Saves the registers that a call preserves, and goes on from where `to` was saved.
extern "C" void switch_stacks(void **from, void *to);
asm(R"(
    .text
switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
)");

namespace {

constexpr unsigned SAVED_REGISTERS = 6;
// No power of two, so that the stacks' tops do not share cache sets.
constexpr size_t STACK_WORDS = 4096 + 8;

Launch launch;
const Kernel *kernel;
alignas(64) char threadgroup_memory[std::extent_v<decltype(Launch::threadgroup_memory)>][MAX_THREADGROUP_MEMORY];

alignas(64) void *stacks[MAX_THREADS][STACK_WORDS];
void *stack_pointers[MAX_THREADS], *host_stack_pointer;
Posted exchange[2][SIMD_WIDTH];

// Sets of lanes. One simdgroup runs until each of its lanes has ended or is at a threadgroup barrier.
unsigned simdgroup, ready, at_simdgroup_barrier, at_threadgroup_barrier[MAX_THREADS / SIMD_WIDTH];

unsigned running_thread() { return simdgroup * SIMD_WIDTH + launch.lane; }

void set_position(unsigned thread) {
    launch.thread_index_in_threadgroup[0] = thread;
    launch.thread_index_in_simdgroup[0] = thread % SIMD_WIDTH;
    launch.simdgroup_index_in_threadgroup[0] = thread / SIMD_WIDTH;
    for (int axis = 0; axis < 3; axis++) {
        const unsigned size = launch.threads_per_threadgroup[axis];
        launch.thread_position_in_threadgroup[axis] = thread % size;
        launch.thread_position_in_grid[axis] = launch.threadgroup_position_in_grid[axis] * size + thread % size;
        thread /= size;
    }
}

// Saves the running fiber in `from`, and goes on with the next, or with the host if all have ended.
void switch_to_next(void **from) {
    if (!ready && at_simdgroup_barrier) {
        launch.active_lanes = ready = std::exchange(at_simdgroup_barrier, 0);
        launch.posted = std::exchange(launch.posting, exchange[launch.posting == exchange[0]]);
    }
    // A simdgroup's turn comes again only when all the others have reached the barrier.
    for (unsigned tried = 0; !ready && tried < launch.simdgroups_per_threadgroup[0]; tried++) {
        simdgroup = (simdgroup + 1) % launch.simdgroups_per_threadgroup[0];
        ready = std::exchange(at_threadgroup_barrier[simdgroup], 0);
    }
    if (!ready) {
        return switch_stacks(from, host_stack_pointer);
    }
    launch.lane = std::countr_zero(ready);
    ready &= ready - 1;
    if (from != &stack_pointers[running_thread()]) {
        switch_stacks(from, stack_pointers[running_thread()]);
    }
}

void wait(Scope scope) {
    (scope == Scope::SIMDGROUP ? at_simdgroup_barrier : at_threadgroup_barrier[simdgroup]) |= 1u << launch.lane;
    switch_to_next(&stack_pointers[running_thread()]);
}

void run_fiber() {
    set_position(running_thread());
    kernel->run_thread();
    switch_to_next(&stack_pointers[running_thread()]);
}

void run_threadgroup(const Dispatch &dispatch) {
    const unsigned threads = dispatch.group.count();
    if (!kernel->waits) {
        for (unsigned thread = 0; thread < threads; thread++) {
            set_position(thread);
            kernel->run_thread();
        }
        return;
    }
    // Every bit set is a NaN.
    for (size_t index = 0; index < dispatch.threadgroup_bytes.size(); index++) {
        std::memset(threadgroup_memory[index], 0xff, dispatch.threadgroup_bytes[index]);
    }
    for (unsigned thread = 0; thread < threads; thread++) {
        // The word above the entry point stands for a return address, as the ABI's alignment expects.
        void **entry = stacks[thread] + STACK_WORDS - 2;
        *entry = reinterpret_cast<void *>(run_fiber);
        stack_pointers[thread] = entry - SAVED_REGISTERS;
        at_threadgroup_barrier[thread / SIMD_WIDTH] |= 1u << thread % SIMD_WIDTH;
    }
    simdgroup = launch.simdgroups_per_threadgroup[0] - 1;
    switch_to_next(&host_stack_pointer);
}

int constant_at(int index) {
    const auto constant = kernel->constants.find(index);
    return constant == kernel->constants.end() ? 0 : constant->second;
}

void assign(unsigned (&axes)[3], Size size) {
    axes[0] = size.x;
    axes[1] = size.y;
    axes[2] = size.z;
}

} // namespace

void execute(Dispatch &dispatch) {
    std::copy(dispatch.addresses.begin(), dispatch.addresses.end(), launch.buffer);
    for (auto &[index, bytes] : dispatch.bytes) {
        launch.buffer[index] = bytes.data();
    }
    std::copy(std::begin(threadgroup_memory), std::end(threadgroup_memory), launch.threadgroup_memory);
    assign(launch.threadgroups_per_grid, dispatch.grid);
    assign(launch.threads_per_threadgroup, dispatch.group);
    launch.simdgroups_per_threadgroup[0] = (dispatch.group.count() + SIMD_WIDTH - 1) / SIMD_WIDTH;
    launch.wait = wait;
    launch.posting = exchange[0];
    kernel = dispatch.kernel;
    kernel->prepare(&launch, constant_at);

    const Size grid = dispatch.grid;
    for (size_t step = 0; step < grid.count(); step++) {
        const size_t group = settings().is_reversed ? grid.count() - 1 - step : step;
        assign(launch.threadgroup_position_in_grid, {group % grid.x, group / grid.x % grid.y, group / grid.x / grid.y});
        run_threadgroup(dispatch);
    }
}
