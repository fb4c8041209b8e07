/* A plugin for qemu that counts what an Arm program executes between two calls of mark(), from mark.h.
   Its argument is counts=FILE. That gets a line for each block of code: how often it ran, and its
   instructions in hexadecimal. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Debian ships no qemu-plugin.h. This is version 1 of the interface, which qemu 7 and 8 take. */
int qemu_plugin_version = 1;
typedef void on_translation(uint64_t id, void *code);
typedef void on_execution(unsigned cpu, void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, on_translation *);
void qemu_plugin_register_vcpu_tb_exec_cb(void *code, on_execution *, int flags, void *data);
size_t qemu_plugin_tb_n_insns(const void *code);
void *qemu_plugin_tb_get_insn(const void *code, size_t index);
const void *qemu_plugin_insn_data(const void *instruction);
size_t qemu_plugin_insn_size(const void *instruction);

static struct block {
    struct block *next;
    uint64_t runs;
    size_t length;
    uint32_t words[];
} *blocks;

static FILE *counts;

/* "sev" in AArch64, in Arm and in Thumb. */
static int is_mark(uint32_t word) { return word == 0xD503209F || word == 0xE320F004 || word == 0xBF40; }

static void executed(unsigned cpu, void *block) { ((struct block *)block)->runs++; }

static void marked(unsigned cpu, void *unused) {
    static int is_counting;
    for (struct block *block = blocks; block; block = block->next) {
        if (is_counting && block->runs) {
            fprintf(counts, "%" PRIu64, block->runs);
            for (size_t i = 0; i < block->length; i++) fprintf(counts, " %08" PRIx32, block->words[i]);
            fprintf(counts, "\n");
        }
        block->runs = 0;
    }
    fflush(counts);
    is_counting = !is_counting;
}

static void translated(uint64_t id, void *code) {
    const size_t length = qemu_plugin_tb_n_insns(code);
    struct block *block = calloc(1, sizeof *block + length * sizeof *block->words);
    on_execution *action = executed;
    for (size_t i = 0; i < length; i++) {
        const void *instruction = qemu_plugin_tb_get_insn(code, i);
        memcpy(block->words + i, qemu_plugin_insn_data(instruction), qemu_plugin_insn_size(instruction) > 2 ? 4 : 2);
        if (is_mark(block->words[i])) action = marked;
    }
    block->length = length;
    block->next = blocks;
    blocks = block;
    qemu_plugin_register_vcpu_tb_exec_cb(code, action, 0, block);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    counts = fopen(strchr(argv[0], '=') + 1, "w");
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    return !counts;
}
