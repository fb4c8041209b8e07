/* A plugin for qemu-aarch64 that counts what a program executes between two calls of getppid().
   It prints a line for each block of code: how often it ran, and its instructions in hexadecimal. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Debian ships no qemu-plugin.h. This is version 1 of the interface, which qemu 7 and 8 take. */
int qemu_plugin_version = 1;
typedef void on_translation(uint64_t id, void *code);
typedef void on_syscall(uint64_t id, unsigned cpu, int64_t number);
typedef void on_execution(unsigned cpu, void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, on_translation *);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, on_syscall *);
void qemu_plugin_register_vcpu_tb_exec_cb(void *code, on_execution *, int flags, void *data);
size_t qemu_plugin_tb_n_insns(const void *code);
void *qemu_plugin_tb_get_insn(const void *code, size_t index);
void *qemu_plugin_insn_haddr(const void *instruction);

enum { GETPPID = 173 };

static struct block {
    struct block *next;
    uint64_t runs;
    size_t length;
    const uint32_t *words;
} *blocks;

static void executed(unsigned cpu, void *block) { ((struct block *)block)->runs++; }

static void translated(uint64_t id, void *code) {
    struct block *block = malloc(sizeof *block);
    const uint32_t *words = qemu_plugin_insn_haddr(qemu_plugin_tb_get_insn(code, 0));
    *block = (struct block){blocks, 0, qemu_plugin_tb_n_insns(code), words};
    blocks = block;
    qemu_plugin_register_vcpu_tb_exec_cb(code, executed, 0, block);
}

static void called(uint64_t id, unsigned cpu, int64_t number) {
    static int is_counting;
    if (number != GETPPID) return;
    for (struct block *block = blocks; block; block = block->next) {
        if (is_counting && block->runs) {
            printf("%" PRIu64, block->runs);
            for (size_t i = 0; i < block->length; i++) printf(" %08" PRIx32, block->words[i]);
            printf("\n");
        }
        block->runs = 0;
    }
    fflush(stdout);
    is_counting = !is_counting;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_vcpu_syscall_cb(id, called);
    return 0;
}
