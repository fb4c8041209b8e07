/* The driver's system on a bare Cortex-M. Files come through semihosting, and guards from the MPU.
   HEAP is the address of the board's largest memory. */

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CPACR REGISTER(0xE000ED88)
#define MPU_CTRL REGISTER(0xE000ED94)
#define MPU_RNR REGISTER(0xE000ED98)
#define MPU_RBAR REGISTER(0xE000ED9C)
#define MPU_RLAR REGISTER(0xE000EDA0) /* Armv7-M has MPU_RASR here. */

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18, FINISHED = 0x20026, FAILED = 0x20023 };
enum { GUARD = 4096, GUARD_BITS = 12, READ_WRITE = 2, ENABLE = 1, BACKGROUND = 4 };

static long files[2];
static uint64_t stack[STACK / 4];

static long host(long operation, long a, long b, long c) {
    const long block[] = {a, b, c};
    register long r0 __asm__("r0") = operation, r1 __asm__("r1") = operation == EXIT ? a : (long)block;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1), "m"(block) : "memory");
    return r0;
}

static void move(int writes, void *bytes, size_t count) {
    if (count && host(writes ? WRITE : READ, files[writes], (long)bytes, count)) host(EXIT, FINISHED, 0, 0);
}

static void region(int number, uint32_t base, uint32_t limit) {
    MPU_RNR = number;
    MPU_RBAR = base;
    MPU_RLAR = limit;
    __asm__ volatile("dsb\n isb" ::: "memory");
}

/* Armv8-M lists the memory that may be touched, and Armv7-M the guards. Slot 0 begins a request. */
static char *guarded(int slot, size_t size, int at_end) {
    static uint32_t next;
    const uint32_t start = (slot ? next : HEAP) + GUARD, inner = (size + GUARD - 1) / GUARD * GUARD;
    next = start + inner + GUARD;
    for (int later = slot; later < SLOTS; later++) region(later, 0, 0);
#if __ARM_ARCH >= 8
    if (inner) region(slot, start | READ_WRITE, (start + inner - 32) | ENABLE);
#else
    region(slot, at_end ? start + inner : start - GUARD, (GUARD_BITS - 1) << 1 | ENABLE);
#endif
    return (char *)start + (at_end ? inner - size : 0);
}

static void fault(void) { host(EXIT, FAILED, 0, 0); }

void _start(void) {
    CPACR = 0xF << 20; /* This switches on the floating-point and vector units. */
#if __ARM_ARCH >= 8
    REGISTER(0xE000EDC0) = 0xFF; /* Normal memory, which allows unaligned access. */
    region(SLOTS, READ_WRITE, (HEAP - 32) | ENABLE);
    MPU_CTRL = ENABLE;
#else
    MPU_CTRL = ENABLE | BACKGROUND;
#endif
    files[0] = host(OPEN, (long)"requests", 1, sizeof "requests" - 1);
    files[1] = host(OPEN, (long)"replies", 5, sizeof "replies" - 1);
    serve();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint64_t *stack;
    void (*handlers[3])(void);
} vectors = {stack + STACK / 4, {_start, fault, fault}};
