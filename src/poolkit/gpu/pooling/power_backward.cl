// The backward pass of Lp pooling. Each of a work-item's LANES cells gathers from the windows that cover it.

#define FIRST_OVER(axis, i) (max((i) + axis##_BEFORE - axis##_KERNEL + axis##_STRIDE, 0) / axis##_STRIDE)
#define EACH_OVER(o, axis, i) \
    for (int o = FIRST_OVER(axis, i); o < min(((i) + axis##_BEFORE) / axis##_STRIDE + 1, axis##_OUT); o++)
// The lanes of a channels-last cell share their windows.
#define TOGETHER (PIXEL > 1 ? LANES : 1)

INLINE float share_of(float x, float y) {
    const float ratio = fabs(x / y);
    return WHOLE ? multiplied_out(ratio, WHOLE - 1) : exp2(log2(ratio) * (POWER - 1.0f));
}

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    const offset at = (offset)GLOBAL_ID * (LANES * SIZE);
    const Packet cells = load_global(ARRAY(2) + at, LANES * SIZE);
    Packet result = packet_of(0);
    EACH(first, LANES / TOGETHER) {
        count rest = GLOBAL_ID * LANES + first;
        const int c = take(&rest, PIXEL), w = take(&rest, COLUMN_SIZE), h = take(&rest, ROW_SIZE), d = take(&rest, SLICE_SIZE);
        float total[TOGETHER];
        EACH(i, TOGETHER) total[i] = 0.0f;
        EACH_OVER(od, SLICE, d) EACH_OVER(oh, ROW, h) EACH_OVER(ow, COLUMN, w) {
            const offset window = (((((offset)rest * SLICE_OUT + od) * ROW_OUT + oh) * COLUMN_OUT + ow) * PIXEL + c) * SIZE;
            const Packet grads = load_global(ARRAY(0) + window, TOGETHER * SIZE);
            const Packet norms = load_global(ARRAY(1) + window, TOGETHER * SIZE);
            EACH(i, TOGETHER) {
                const float x = to_float(get(cells, first + i, SIZE)), y = to_float(get(norms, i, SIZE));
                if (y != 0) total[i] += to_float(get(grads, i, SIZE)) * share_of(x, y);
            }
        }
        EACH(i, TOGETHER) {
            const float x = to_float(get(cells, first + i, SIZE));
            put(&result, first + i, SIZE, from_float(total[i] * (ODD || !(x <= 0) ? 1.0f : x < 0 ? -1.0f : 0.0f)));
        }
    }
    store_global(ARRAY(3) + at, LANES * SIZE, result);
}
