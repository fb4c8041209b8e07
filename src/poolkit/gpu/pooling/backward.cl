// The gradient of pooling by gathering. A work-item writes LANES adjacent elements, each the sum, in order, over
// the windows that cover it. All tensors are dense, and PIXEL elements lie between neighbouring pixels.
// SHARING lanes at a time are channels of one pixel.

// Along an axis with one window over all of it, or one for each cell, there is nothing to work out.
#define OVER(axis, i) (axis##_ALL ? span_of(0, 1) : axis##_EACH ? span_of(i, (i) + 1) : COVERING(axis, i))

INLINE offset element_of(const Args args, count plane, int c, Point window) {
    return ((((offset)plane * SLICE_OUT + window.d) * ROW_OUT + window.h) * COLUMN_OUT + window.w) * PIXEL + c;
}

#if INDICES  // A max, whose indices are taps no wider than an element, and whose windows are few enough to unroll.

// The nth window of a span, or its last.
#define NTH(span, i) max(span.first + min(i, span.taps - 1), 0)

INLINE void gather_cell(const Args args, GLOBAL const uchar* grads, GLOBAL const uchar* indices, count plane, int c, Point cell, float* totals) {
    const Span slices = OVER(SLICE, cell.d), rows = OVER(ROW, cell.h), columns = OVER(COLUMN, cell.w);
    EACH(lane, SHARING) totals[lane] = 0.0f;
    EACH(k, SLICE_REACH) EACH(i, ROW_REACH) EACH(j, COLUMN_REACH) {
        const Point window = point_of(NTH(slices, k), NTH(rows, i), NTH(columns, j)), corner = corner_of(args, window);
        const int tap = place_at(args, point_of(cell.d - corner.d, cell.h - corner.h, cell.w - corner.w));
        const uint own = k < slices.taps && i < rows.taps && j < columns.taps ? tap : ~0u;
        const offset at = element_of(args, plane, c, window);
        const Packet grad = load_global(grads + at * SIZE, SHARING * SIZE);
        const Packet named = load_global(indices + at * INDICES, SHARING * INDICES);
        EACH(lane, SHARING) if (get(named, lane, INDICES) == own) totals[lane] += to_float(get(grad, lane, SIZE));
    }
}

#else

#define EACH_OVER(o, axis, span) ROLLED for (int o = 0; o < (axis##_ALL || axis##_EACH ? 1 : span.taps); o++)

INLINE void gather_cell(const Args args, GLOBAL const uchar* grads, GLOBAL const uchar* indices, count plane, int c, Point cell, float* totals) {
    const Span slices = OVER(SLICE, cell.d), rows = OVER(ROW, cell.h), columns = OVER(COLUMN, cell.w);
    EACH(lane, SHARING) totals[lane] = 0.0f;
    EACH_OVER(k, SLICE, slices) EACH_OVER(i, ROW, rows) EACH_OVER(j, COLUMN, columns) {
        const Point window = point_of(slices.first + k, rows.first + i, columns.first + j);
        const Packet grad = load_global(grads + element_of(args, plane, c, window) * SIZE, SHARING * SIZE);
        const float share = 1.0f / divisor_of(args, window);
        EACH(lane, SHARING) totals[lane] += to_float(get(grad, lane, SIZE)) * share;
    }
}

#endif

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    const offset at = (offset)GLOBAL_ID * LANES, left = ELEMENTS - at;
    count plane = at;
    int c = take(&plane, PIXEL);
    Point cell;
    cell.w = take(&plane, COLUMN_SIZE), cell.h = take(&plane, ROW_SIZE), cell.d = take(&plane, SLICE_SIZE);
    Packet result = packet_of(0);
    EACH(first, LANES / SHARING) {
        float totals[SHARING];
        gather_cell(args, ARRAY(0), ARRAY(1), plane, c, cell, totals);
        EACH(lane, SHARING) put(&result, first * SHARING + lane, SIZE, from_float(totals[lane]));
        // Past the last element, that one is repeated.
        if ((first + 1) * SHARING < left) c += SHARING;
        if (c == PIXEL) c = 0, cell.w++;
        if (cell.w == COLUMN_SIZE) cell.w = 0, cell.h++;
        if (cell.h == ROW_SIZE) cell.h = 0, cell.d++;
        if (cell.d == SLICE_SIZE) cell.d = 0, plane++;
    }
    GLOBAL uchar* to = (INDICES ? ARRAY(2) : ARRAY(1)) + at * SIZE;
    if (left >= LANES) store_global(to, LANES * SIZE, result);
    else EACH(i, LANES) if (i < left) store_global(to + i * SIZE, SIZE, packet_of(get(result, i, SIZE)));
}
