#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* A file as memory. What is written there reaches the file. */
static void *mapped(const char *path) {
    const int file = open(path, O_RDWR);
    return mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}
