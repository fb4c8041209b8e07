// What the pooling kernels share: where windows lie, and the indices of their maxima.

// The taps of the window from `start` that lie in [low, high).
INLINE Span clip(int start, int taps, int dilation, int low, int high) {
    const int skipped = (max(low - start, 0) + dilation - 1) / dilation;
    const Span span = {start + skipped * dilation, min(taps, (high - start + dilation - 1) / dilation) - skipped};
    return span;
}

INLINE Span whole(int start, int taps) {
    const Span span = {start, taps};
    return span;
}

// The start of part i, of so many equal parts of a whole, rounded down or up.
#define SHARE_DOWN(i, whole, parts) ((int)((product)(i) * (whole) / (product)(parts)))
#define SHARE_UP(i, whole, parts) ((int)(((product)(i) * (whole) + (parts) - 1) / (product)(parts)))

#define START(axis, o) (axis##_UNEVEN ? SHARE_DOWN(o, axis##_SIZE, axis##_OUT) : (o) * axis##_STRIDE - axis##_BEFORE)
#define TAPS(axis, o) (axis##_UNEVEN ? SHARE_UP((o) + 1, axis##_SIZE, axis##_OUT) - START(axis, o) : axis##_KERNEL)
#define EXTENT(axis) ((axis##_KERNEL - 1) * axis##_DILATION + 1)
#define COUNTED(axis, o) clip(START(axis, o), TAPS(axis, o), axis##_DILATION, axis##_COUNT_FROM, axis##_COUNT_TO)
// The taps that have a value. With a BORDER, those in the padding have one too.
#define CELLS(axis, o)                                                              \
    (BORDER  ? COUNTED(axis, o)                                                     \
     : CLIPS ? clip(START(axis, o), TAPS(axis, o), axis##_DILATION, 0, axis##_SIZE) \
             : whole(START(axis, o), TAPS(axis, o)))

// The windows whose extent holds input cell i.
#define FIRST_COVERING(axis, i)                            \
    (axis##_UNEVEN ? SHARE_DOWN(i, axis##_OUT, axis##_SIZE) \
                   : (int)((uint)max((i) + axis##_BEFORE - EXTENT(axis) + axis##_STRIDE, 0) / axis##_STRIDE))
#define COVERING(axis, i)                                              \
    span_of(FIRST_COVERING(axis, i),                                   \
            axis##_UNEVEN ? SHARE_UP((i) + 1, axis##_OUT, axis##_SIZE) \
                          : min((int)((uint)((i) + axis##_BEFORE) / axis##_STRIDE) + 1, axis##_OUT))

INLINE Point corner_of(const Args args, Point window) {
    return point_of(START(SLICE, window.d), START(ROW, window.h), START(COLUMN, window.w));
}

// A cell's place counts along rows and slices that are as long as a window's. Whatever the origin, the cells of one
// window then have rising places, and the distance from its corner tells which of them a place is.
INLINE int place_at(const Args args, Point p) { return (p.d * EXTENT(ROW) + p.h) * EXTENT(COLUMN) + p.w; }

INLINE Point first_covering(const Args args, Point cell) {
    return point_of(FIRST_COVERING(SLICE, cell.d), FIRST_COVERING(ROW, cell.h), FIRST_COVERING(COLUMN, cell.w));
}

#ifdef BORDER

#define ZEROS 1
#define REPLICATES 2
#define REFLECTS 3

// The input cell that is read for tap i of an axis. Padding that holds zeros discards it.
INLINE int bordered(int i, int size) {
    if (!BORDER || (uint)i < (uint)size) return i;
    if (BORDER != REFLECTS || size == 1) return clamp_int(i, 0, size - 1);
    const uint period = 2u * (size - 1), phase = absolute(i) < period ? absolute(i) : absolute(i) % period;
    return (int)min(phase, period - phase);
}

INLINE int cells_of(const Args args, Point window) {
    return CELLS(SLICE, window.d).taps * CELLS(ROW, window.h).taps * CELLS(COLUMN, window.w).taps;
}

#endif

#ifdef DIVISOR_VARIES
INLINE int divisor_of(const Args args, Point window) {
    if (!DIVISOR_VARIES) return SLICE_KERNEL * ROW_KERNEL * COLUMN_KERNEL;
    return COUNTED(SLICE, window.d).taps * COUNTED(ROW, window.h).taps * COUNTED(COLUMN, window.w).taps;
}
#endif

#if INDICES

INLINE Point point_numbered(uint number, uint rows, uint columns) {
    const uint line = RANK > 1 ? number / columns : 0, slice = RANK > 2 ? line / rows : 0;
    return point_of(slice, line - slice * rows, number - line * columns);
}

// The index of the cell whose place is so far from its window's corner.
INLINE i64 index_of(const Args args, int n, int c, Point window, int distance) {
    const Point p = point_numbered(distance, EXTENT(ROW), EXTENT(COLUMN)), corner = corner_of(args, window);
    if (WINDOW_INDICES && SLICE_DILATION == 1 && ROW_DILATION == 1 && COLUMN_DILATION == 1) return distance;
    if (WINDOW_INDICES) return (p.d / SLICE_DILATION * ROW_KERNEL + p.h / ROW_DILATION) * COLUMN_KERNEL + p.w / COLUMN_DILATION;
    const count in_plane = ((count)(corner.d + p.d) * ROW_SIZE + (corner.h + p.h)) * COLUMN_SIZE + (corner.w + p.w);
    return (i64)((count)n * INDEX_ITEM + (count)c * INDEX_CHANNEL + in_plane * INDEX_PIXEL);
}

INLINE Packet packet_of_indices(const i64* indices, int number) {
    Packet p = packet_of(0);
    EACH(i, number) {
        if (INDICES == 8) p.w[2 * i] = (uint)indices[i], p.w[2 * i + 1] = (uint)(indices[i] >> 32);
        else put(&p, i, INDICES, (uint)indices[i]);
    }
    return p;
}

#ifdef INDEX_BYTES
// Adjacent indices, in accesses of INDEX_BYTES.
INLINE void store_indices(GLOBAL uchar* to, const i64* indices, int number) {
    const int each = INDEX_BYTES / INDICES;
    EACH(first, number / each) store_global(to + first * INDEX_BYTES, INDEX_BYTES, packet_of_indices(indices + first * each, each));
}
#endif

#endif
