/* Runs exports on request, for the tests and the benchmark. driver.py writes layers.h and the requests. */

#include <stddef.h>
#include <stdint.h>

struct layer {
    int (*run)(const void *sizes, char **arrays, void *workspace, size_t bytes, int part, int parts);
    int (*ask)(void *sizes, size_t *bytes, int *is_fast);
    int (*shape)(void *sizes);
};

enum { MOST_ARRAYS = 4, SLOTS = MOST_ARRAYS + 2, STACK = 1 << 16, PAINT = 0xA5 };

/* Reads from the requests, or writes to the replies. The end of the requests ends the program. */
static void move(int writes, void *bytes, size_t count);
/* Memory that ends or starts where none can be touched. It takes the place of that slot's last. */
static char *guarded(int slot, size_t size, int at_end);
static void serve(void);

#include "layers.h"
#include "mark.h"
#ifdef HEAP
#include "cortex_m.h"
#else
#include "linux.h"
#endif

static long take(void) {
    int64_t number;
    move(0, &number, sizeof number);
    return number;
}

static void give(int64_t number) { move(1, &number, sizeof number); }

/* Paints the stack below the caller, and returns how much of the last coat has been written over. */
__attribute__((noinline)) static long repaint_stack(void) {
    volatile unsigned char below[STACK];
    long clean = 0;
    __asm__ volatile("" : : "r"(below) : "memory");
    while (clean < STACK && below[clean] == PAINT) clean++;
    for (long i = clean; i < STACK; i++) below[i] = PAINT;
    return STACK - clean;
}

static void serve(void) {
    for (;;) {
        const struct layer *layer = &layers[take()];
        const int parts = take(), at_end = take(), count = take(), lacking = take(), sizes_bytes = take();
        char *sizes = guarded(0, sizes_bytes, 1), *starts[MOST_ARRAYS], *arrays[MOST_ARRAYS];
        size_t spans[MOST_ARRAYS], bytes = 0;
        move(0, sizes, sizes_bytes);
        for (int i = 0; i < count; i++) {
            spans[i] = take();
            starts[i] = guarded(1 + i, spans[i], at_end);
            arrays[i] = starts[i] + take();
            move(0, starts[i], spans[i]);
        }

        int is_fast = 1, status = 0;
        give(layer->ask(sizes, &bytes, &is_fast));
        give(is_fast);
        give(bytes);
        bytes -= lacking;
        char *workspace = guarded(1 + count, bytes, 1);
        repaint_stack();
        mark();
        for (int part = 0; part < parts; part++) status |= layer->run(sizes, arrays, workspace, bytes, part, parts);
        mark();
        give(repaint_stack());
        give(status);

        give(layer->shape(sizes));
        move(1, sizes, sizes_bytes);
        for (int i = 0; i < count; i++) move(1, starts[i], spans[i]);
    }
}
