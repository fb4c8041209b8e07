/* Runs an export named "layer" once. ARRAYS lists its arrays, as arrays[0] and so on.
   Each argument is a file that holds one of them, and is changed in place. */

#include <stdlib.h>
#include <unistd.h>

#include "layer.h"
#include "mapped.h"

int main(int argc, char **argv) {
    void *arrays[4], *workspace = malloc(LAYER_WORKSPACE_BYTES + 1);
    for (int i = 1; i < argc; i++) arrays[i - 1] = mapped(argv[i]);
    getppid();
    const int status = layer(ARRAYS, workspace, 0, 1);
    getppid();
    return status;
}
