/* 8-bit NHWC pooling of one image as a C programmer would write it, for the compiler to do its best with.
   The sizes are constants from an export's header. AVERAGES chooses the operator. */

#include "layer.h"

static const int in[] = LAYER_X_SHAPE, size[] = LAYER_OUT_SHAPE, kernel[] = LAYER_KERNEL_SIZE;
static const int stride[] = LAYER_STRIDE, padding[] = LAYER_PADDING;

static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }

int layer(const uint8_t *restrict x, uint8_t *restrict out, void *workspace, int part, int parts) {
    const int channels = in[3];
    for (int row = 0; row < size[1]; row++) {
        const int top = row * stride[0] - padding[0];
        const int y0 = max(top, 0), y1 = min(top + kernel[0], in[1]);
        for (int column = 0; column < size[2]; column++) {
            const int left = column * stride[1] - padding[2];
            const int x0 = max(left, 0), x1 = min(left + kernel[1], in[2]), count = (y1 - y0) * (x1 - x0);
            for (int channel = 0; channel < channels; channel++) {
                int total = 0;
                for (int i = y0; i < y1; i++)
                    for (int j = x0; j < x1; j++) {
                        const int cell = x[(i * in[2] + j) * channels + channel];
                        total = AVERAGES ? total + cell : max(total, cell);
                    }
                *out++ = AVERAGES ? (total + count / 2) / count : total;
            }
        }
    }
    return 0;
}
