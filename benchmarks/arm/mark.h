/* counter.c counts the instructions between two calls of this. The instruction itself does nothing here. */
__attribute__((noinline)) static void mark(void) {
#ifndef __x86_64__
    __asm__ volatile("sev" ::: "memory");
#endif
}
