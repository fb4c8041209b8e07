/* The driver's system under Linux. It makes its own system calls, so it can do without a C library. */

#if defined __x86_64__
enum { READ = 0, WRITE = 1, MMAP = 9, MPROTECT = 10, MUNMAP = 11, EXIT = 60 };
#define REGISTERS(f) f(0, "rdi") f(1, "rsi") f(2, "rdx") f(3, "r10") f(4, "r8") f(5, "r9") f(6, "rax")
#define TRAP "syscall"
#define RESULT r6
#define CLOBBERS "memory", "rcx", "r11"
#else
#if defined __aarch64__
enum { READ = 63, WRITE = 64, MMAP = 222, MPROTECT = 226, MUNMAP = 215, EXIT = 93 };
#define REGISTERS(f) f(0, "x0") f(1, "x1") f(2, "x2") f(3, "x3") f(4, "x4") f(5, "x5") f(6, "x8")
#else
enum { READ = 3, WRITE = 4, MMAP = 192, MPROTECT = 125, MUNMAP = 91, EXIT = 1 };
#define REGISTERS(f) f(0, "r0") f(1, "r1") f(2, "r2") f(3, "r3") f(4, "r4") f(5, "r5") f(6, "r7")
#endif
#define TRAP "svc 0"
#define RESULT r0
#define CLOBBERS "memory"
#endif

enum { PAGE = 4096, GUARD = 16 * PAGE, READ_AND_WRITE = 3, PRIVATE_ANONYMOUS = 0x22 };

static long trap(long number, long a, long b, long c, long d) {
    const long given[] = {a, b, c, d, -1, 0, number};
#define DECLARE(i, name) register long r##i __asm__(name) = given[i];
    REGISTERS(DECLARE)
    __asm__ volatile(TRAP : "+r"(r0), "+r"(r6) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5) : CLOBBERS);
    return RESULT;
}

static void move(int writes, void *bytes, size_t count) {
    while (count) {
        const long done = trap(writes ? WRITE : READ, writes, (long)bytes, count, 0);
        if (done <= 0) trap(EXIT, done < 0, 0, 0, 0);
        bytes = (char *)bytes + done;
        count -= done;
    }
}

static char *guarded(int slot, size_t size, int at_end) {
    static long starts[SLOTS], lengths[SLOTS];
    const long inner = (size + PAGE - 1) / PAGE * PAGE;
    if (starts[slot]) trap(MUNMAP, starts[slot], lengths[slot], 0, 0);
    lengths[slot] = inner + 2 * GUARD;
    starts[slot] = trap(MMAP, 0, lengths[slot], 0, PRIVATE_ANONYMOUS);
    trap(MPROTECT, starts[slot] + GUARD, inner, READ_AND_WRITE, 0);
    return (char *)starts[slot] + GUARD + (at_end ? inner - size : 0);
}

#if __STDC_HOSTED__
int main(void) { serve(); }
#else
/* Debian has no C library for aarch64-none-elf, and an export needs only this much of one. */
void *memset(void *to, int byte, size_t count) {
    while (count--) ((volatile char *)to)[count] = byte;
    return to;
}

void _start(void) { serve(); }
#endif
