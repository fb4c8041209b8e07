// The gradient of pooling. A work-item writes LANES adjacent elements, each the sum, in order, over the
// windows that cover it. Every tensor is dense, and PIXEL elements lie between neighbouring pixels.

#define SHARING (PIXEL > 1 ? LANES : 1)  // The lanes that are channels of one pixel.

INLINE void gather_cell(const Args args, GLOBAL const uchar* grads, GLOBAL const uchar* saved, count plane, int c, Point cell, float* totals) {
    const Span slices = COVERING(SLICE, cell.d), rows = COVERING(ROW, cell.h), columns = COVERING(COLUMN, cell.w);
    EACH(lane, SHARING) totals[lane] = 0.0f;
    for (int k = 0; k < SLICE_REACH; k++) for (int i = 0; i < ROW_REACH; i++) for (int j = 0; j < COLUMN_REACH; j++) {
        if (k >= slices.taps || i >= rows.taps || j >= columns.taps) continue;
        const Point window = point_of(slices.first + k, rows.first + i, columns.first + j);
        const offset at = ((((offset)plane * SLICE_OUT + window.d) * ROW_OUT + window.h) * COLUMN_OUT + window.w) * PIXEL + c;
        const Packet grad = load_global(grads + at * SIZE, SHARING * SIZE);
        Packet other = packet_of(0);
        const float share = 1.0f / divisor_of(args, window);
        EACH(lane, SHARING) {
            const float term = to_float(get(grad, lane, SIZE));
            if (MAXIMUM) {
                if (lane % 2 == 0) other = load_global(saved + (at + lane) * 8, SHARING > 1 ? 16 : 8);
                const u64 index = (u64)other.w[lane % 2 * 2 + 1] << 32 | other.w[lane % 2 * 2];
                totals[lane] += index == (u64)(((offset)cell.d * ROW_SIZE + cell.h) * COLUMN_SIZE + cell.w) ? term : 0.0f;
            } else {
                totals[lane] += term * share;
            }
        }
    }
}

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    const offset at = (offset)GLOBAL_ID * LANES;
    count plane = at;
    const int c = take(&plane, PIXEL);
    int w = take(&plane, COLUMN_SIZE), h = take(&plane, ROW_SIZE), d = take(&plane, SLICE_SIZE);
    float totals[LANES];
    EACH(cell, LANES / SHARING) {
        gather_cell(args, ARRAY(0), ARRAY(1), plane, c, point_of(d, h, w), totals + cell);
        if (++w == COLUMN_SIZE) {
            w = 0;
            if (++h == ROW_SIZE) h = 0, d++;
            if (d == SLICE_SIZE) d = 0, plane++;
        }
    }
    Packet result = packet_of(0);
    EACH(lane, LANES) put(&result, lane, SIZE, from_float(totals[lane]));
    store_global((MAXIMUM ? ARRAY(2) : ARRAY(1)) + at * SIZE, LANES * SIZE, result);
}
