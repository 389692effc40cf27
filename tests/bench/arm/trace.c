// A qemu plugin that traces an AArch64 program's main thread from one write to its standard output until the next.
//
// It then prints the number of instructions, and a line of instruction words for each of some windows of the trace.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOWS = 32, WINDOW_LENGTH = 1000, SYS_WRITE = 64 };

// Version 1 of the plugin interface, for which Debian has no header.
int qemu_plugin_version = 1;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*callback)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void (*callback)(uint64_t, unsigned, int64_t, uint64_t));
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
const void *qemu_plugin_insn_data(const void *instruction);

typedef struct {
    size_t length;
    uint32_t words[];
} Block;

static bool is_tracing;
static const Block **trace;
static size_t blocks, capacity, instructions;

static void *resized(void *memory, size_t bytes) {
    memory = realloc(memory, bytes);
    if (!memory) abort();
    return memory;
}

static void on_execution(unsigned thread, void *block) {
    if (thread != 0 || !is_tracing) return;
    if (blocks == capacity) {
        capacity = 2 * capacity + 1024;
        trace = resized(trace, capacity * sizeof *trace);
    }
    trace[blocks] = block;
    instructions += trace[blocks++]->length;
}

static void on_translation(uint64_t id, void *translated) {
    size_t length = qemu_plugin_tb_n_insns(translated);
    Block *block = resized(NULL, sizeof *block + length * sizeof *block->words);
    block->length = length;
    for (size_t at = 0; at < length; at++) {
        memcpy(&block->words[at], qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translated, at)), sizeof *block->words);
    }
    qemu_plugin_register_vcpu_tb_exec_cb(translated, on_execution, 0, block);
}

// Each window lies in its own share of the trace, at a place that varies so as not to keep step with a loop.
static void report(void) {
    size_t share = instructions / WINDOWS, length = share < WINDOW_LENGTH ? share : WINDOW_LENGTH;
    size_t block = 0, before_block = 0;
    printf("%zu\n", instructions);
    for (size_t window = 0; window < WINDOWS; window++) {
        size_t start = window * share + (share - length) * (window * 29 % WINDOWS) / WINDOWS;
        for (size_t at = start; at < start + length; at++) {
            while (at >= before_block + trace[block]->length) before_block += trace[block++]->length;
            printf("%08x ", trace[block]->words[at - before_block]);
        }
        printf("\n");
    }
    fflush(stdout);
}

static void on_system_call(uint64_t id, unsigned thread, int64_t number, uint64_t file) {
    if (thread != 0 || number != SYS_WRITE || file != 1) return;
    if (is_tracing) report();
    is_tracing = !is_tracing;
    blocks = instructions = 0;
}

int qemu_plugin_install(uint64_t id, const void *information, int count, char **arguments) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
    return 0;
}
