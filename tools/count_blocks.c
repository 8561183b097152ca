// A QEMU plugin for estimate_arm.py: how often each block of Arm instructions runs.
//
// It takes one argument, `out=FILE`. Each line of that file has a count and a block's bytes in hex.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Version 1 of the plugin interface, as QEMU 7.2 has it. Debian packages no header for it.
typedef uint64_t plugin_id;
struct qemu_plugin_tb;
struct qemu_plugin_insn;
enum qemu_plugin_op { QEMU_PLUGIN_INLINE_ADD_U64 };

size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *, size_t);
const void *qemu_plugin_insn_data(const struct qemu_plugin_insn *);
void qemu_plugin_register_vcpu_tb_exec_inline(struct qemu_plugin_tb *, enum qemu_plugin_op, void *,
                                              uint64_t);
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void (*)(plugin_id, struct qemu_plugin_tb *));
void qemu_plugin_register_atexit_cb(plugin_id, void (*)(plugin_id, void *), void *);

const int qemu_plugin_version = 1;

enum { INSTRUCTION_SIZE = 4 };

typedef struct Counter {
    const struct Counter *previous;
    uint64_t count;
    size_t size;
    uint8_t code[];
} Counter;

// QEMU translates under a lock, so this needs none.
static const Counter *latest;

static void add_counter(plugin_id id, struct qemu_plugin_tb *block) {
    (void)id;
    size_t size = qemu_plugin_tb_n_insns(block) * INSTRUCTION_SIZE;
    Counter *counter = malloc(sizeof(Counter) + size);
    if (!counter) {
        abort();
    }
    *counter = (Counter){.previous = latest, .size = size};
    for (size_t at = 0; at < size; at += INSTRUCTION_SIZE) {
        const struct qemu_plugin_insn *instruction =
            qemu_plugin_tb_get_insn(block, at / INSTRUCTION_SIZE);
        memcpy(counter->code + at, qemu_plugin_insn_data(instruction), INSTRUCTION_SIZE);
    }
    latest = counter;
    qemu_plugin_register_vcpu_tb_exec_inline(block, QEMU_PLUGIN_INLINE_ADD_U64, &counter->count, 1);
}

static void write_counters(plugin_id id, void *file) {
    (void)id;
    for (const Counter *counter = latest; counter; counter = counter->previous) {
        fprintf(file, "%" PRIu64 " ", counter->count);
        for (size_t at = 0; at < counter->size; at++) {
            fprintf(file, "%02x", counter->code[at]);
        }
        fputc('\n', file);
    }
    fclose(file);
}

int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
    (void)info;
    static const char prefix[] = "out=";
    if (argc != 1 || strncmp(argv[0], prefix, strlen(prefix)) != 0) {
        return -1;
    }
    FILE *file = fopen(argv[0] + strlen(prefix), "w");
    if (!file) {
        return -1;
    }
    qemu_plugin_register_vcpu_tb_trans_cb(id, add_counter);
    qemu_plugin_register_atexit_cb(id, write_counters, file);
    return 0;
}
