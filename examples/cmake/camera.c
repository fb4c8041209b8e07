/* Averages frames of several sizes down to 8x8 cells, and then takes the maximum of each 2x2 of those. */

#include <stdio.h>
#include <stdlib.h>

#include "grid.h"
#include "peaks.h"

enum { CHANNELS = 16 };

static uint8_t cells[PEAKS_X_ELEMENTS], result[PEAKS_OUT_ELEMENTS];
static char peaks_workspace[PEAKS_WORKSPACE_BYTES + 1];

/* Returns 0, or the status of the call that failed. */
static int pool(const uint8_t *frame, int height, int width) {
    grid_sizes sizes = GRID_SIZES;
    sizes.x.shape[1] = height;
    sizes.x.shape[2] = width;
    size_t bytes = 0;
    int status = grid_output_shape(&sizes);
    if (status == GRID_OK) status = grid_workspace_bytes(&sizes, &bytes);
    if (status != GRID_OK) return status;

    void *workspace = malloc(bytes);
    status = grid(&sizes, frame, cells, workspace, bytes, 0, 1);
    free(workspace);
    return status == GRID_OK ? peaks(cells, result, peaks_workspace, 0, 1) : status;
}

int main(void) {
    static const int modes[][2] = {{120, 160}, {480, 640}, {99, 175}, {0, 160}};
    static uint8_t frame[480 * 640 * CHANNELS];
    for (size_t i = 0; i < sizeof frame; i++) frame[i] = i / 1000 % 251;

    for (size_t mode = 0; mode < sizeof modes / sizeof *modes; mode++) {
        const int height = modes[mode][0], width = modes[mode][1];
        const int status = pool(frame, height, width);
        long sum = 0;
        for (int i = 0; i < PEAKS_OUT_ELEMENTS; i++) sum += result[i];
        if (status == GRID_OK)
            printf("%dx%d: the peaks add up to %ld\n", height, width, sum);
        else
            printf("%dx%d: %s\n", height, width, status == GRID_BAD_SIZE ? "bad size" : "failed");
    }
    return 0;
}
