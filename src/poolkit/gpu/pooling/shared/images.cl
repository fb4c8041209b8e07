// Windows on images, whose axes are SLICE, ROW and COLUMN.

INLINE Point corner_of(const Args args, Point window) {
    return point_of(START(SLICE, window.d), START(ROW, window.h), START(COLUMN, window.w));
}

// A cell's place counts along rows and slices that are as long as a window's. Whatever the origin, the cells of one
// window then have rising places, and the distance from its corner tells which of them a place is.
INLINE int place_at(const Args args, Point p) { return (p.d * EXTENT(ROW) + p.h) * EXTENT(COLUMN) + p.w; }

INLINE Point point_numbered(uint number, uint rows, uint columns) {
    const uint line = RANK > 1 ? number / columns : 0;
    const uint slice = RANK > 2 ? line / rows : 0;
    return point_of(slice, line - slice * rows, number - line * columns);
}

INLINE Point first_covering(const Args args, Point cell) {
    return point_of(FIRST_COVERING(SLICE, cell.d), FIRST_COVERING(ROW, cell.h), FIRST_COVERING(COLUMN, cell.w));
}

#define ALL_TAPS (SLICE_KERNEL * ROW_KERNEL * COLUMN_KERNEL)

#ifdef IDEMPOTENT

// Only a sum of integers needs the exact number.
INLINE int cells_of(const Args args, Point window) {
    if (FLOAT || IDEMPOTENT) return ALL_TAPS;
    return CELLS(SLICE, window.d).taps * CELLS(ROW, window.h).taps * CELLS(COLUMN, window.w).taps;
}

#endif

#ifdef DIVISOR

INLINE int divisor_of(const Args args, Point window) {
    if (!DIVISOR_VARIES) return DIVISOR;
    return COUNTED(SLICE, window.d).taps * COUNTED(ROW, window.h).taps * COUNTED(COLUMN, window.w).taps;
}

#endif

#if INDICES

// The index of the cell whose place is so far from its window's corner.
INLINE i64 index_of(const Args args, int n, int c, Point window, int distance) {
    const Point p = point_numbered(distance, EXTENT(ROW), EXTENT(COLUMN));
    const Point corner = corner_of(args, window);
    if (WINDOW_INDICES && SLICE_DILATION == 1 && ROW_DILATION == 1 && COLUMN_DILATION == 1) return distance;
    if (WINDOW_INDICES) return (p.d / SLICE_DILATION * ROW_KERNEL + p.h / ROW_DILATION) * COLUMN_KERNEL + p.w / COLUMN_DILATION;
    const count in_plane = ((count)(corner.d + p.d) * ROW_SIZE + (corner.h + p.h)) * COLUMN_SIZE + (corner.w + p.w);
    return (i64)((count)n * INDEX_ITEM + (count)c * INDEX_CHANNEL + in_plane * INDEX_PIXEL);
}

#endif
