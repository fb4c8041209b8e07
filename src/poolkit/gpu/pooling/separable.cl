// Pooling with large windows that overlap, one axis at a time. A group does ROWS x TILE_W outputs for
// CELLS_TOGETHER cells: first down each input column into local memory, then along those lines.
//
// Tiles lie on a grid that starts at the output's corner, so a sub-window adds its floats in the same order.

#define CELL_BYTES (LANES * SIZE)
#define MEMBERS (WORK_GROUP / CELLS_TOGETHER)
#define PLACE(row, column, pitch) (((row) * (pitch) + (column)) * CELLS_TOGETHER + near)

// The totals of a run of neighbouring windows, which share a core of taps. Each adds its own head and tail.
#define SLIDE(totals, run, kernel, stride, tap)                                                    \
    {                                                                                              \
        Total head = identity(), tail = identity();                                                \
        UNROLL_8 for (int t = (run - 1) * stride; t < kernel; t++) head = combine(head, tap(t));   \
        totals[run - 1] = head;                                                                    \
        EACH(back, run - 1) {                                                                      \
            for (int t = 0; t < stride; t++) head = combine(head, tap((run - 2 - back) * stride + t)); \
            totals[run - 2 - back] = head;                                                         \
        }                                                                                          \
        EACH(on, run - 1) {                                                                        \
            for (int t = 0; t < stride; t++) tail = combine(tail, tap(kernel + on * stride + t));  \
            totals[on + 1] = combine(totals[on + 1], tail);                                        \
        }                                                                                          \
    }

// Cell `t` of a column, counted from input row `top`.
INLINE Total column_tap(const Args args, GLOBAL const uchar* column, int top, int x, int t) {
    if ((uint)(top + t) >= (uint)ROW_SIZE) return identity();
    return lift(load_global(column + (offset)(top + t) * SRC_H, CELL_BYTES), INDICES ? t * EXTENT(COLUMN) + x : 0);
}

INLINE void write_output(const Args args, GLOBAL uchar* dst, GLOBAL uchar* indices, int n, int c, int oh, int ow, int top, int left, Total total) {
    if ((uint)(oh - FIRST_H) >= (uint)BOX_H || (uint)(ow - FIRST_W) >= (uint)BOX_W) return;
    const Point window = point_of(0, oh, ow);
    const int cells = FLOAT || IDEMPOTENT ? 1 : cells_of(args, window);
    store_global(dst + AT(DST, n, c, oh, ow), CELL_BYTES, finish(args, total, cells, divisor_of(args, window)));
#if INDICES
    i64 numbers[LANES];
    const int at = place_at(args, point_of(0, START(ROW, oh) - top, START(COLUMN, ow) - left));
    EACH(lane, LANES) numbers[lane] = index_of(args, n, c + lane, window, place_of(total, lane) - at);
    store_indices(indices + AT(IDX, n, c, oh, ow), numbers, LANES);
#endif
}

KERNEL(NAME) {
    SHARED Total lines[ROWS * LINE_PITCH * CELLS_TOGETHER];
    count rest = GROUP_ID;
    int cell = CHANNELS_LAST ? take(&rest, CELL_GROUPS) : 0;
    const int first_w = FIRST_W / COLUMNS * COLUMNS + take(&rest, TILES_ACROSS) * TILE_W;
    const int first_h = (FIRST_H / ROWS + take(&rest, TILES_DOWN)) * ROWS;
    if (!CHANNELS_LAST) cell = take(&rest, CELL_GROUPS);
    const int near = LOCAL_ID % CELLS_TOGETHER, n = FIRST_N + (int)rest;
    cell = cell * CELLS_TOGETHER + near;
    const int c = FIRST_C + cell * LANES, top = START(ROW, first_h), left = START(COLUMN, first_w);
    const int member = LOCAL_ID / CELLS_TOGETHER, width = cell < CELLS_ACROSS ? TILE_W : 0;

    for (int x = member; width && x < (TILE_W - 1) * COLUMN_STRIDE + COLUMN_KERNEL; x += MEMBERS) {
        Total totals[ROWS];
        EACH(row, ROWS) totals[row] = identity();
#define DOWN(t) column_tap(args, ARRAY(0) + AT(SRC, n, c, 0, left + x), top, x, t)
        if ((uint)(left + x) < (uint)COLUMN_SIZE) SLIDE(totals, ROWS, ROW_KERNEL, ROW_STRIDE, DOWN)
        EACH(row, ROWS) lines[PLACE(row, x, LINE_PITCH)] = totals[row];
    }
    BARRIER();

#if RESULT_PITCH
    SHARED Total results[ROWS * RESULT_PITCH * CELLS_TOGETHER];
#endif
    // Neighbouring work-items take neighbouring lines, which an odd pitch puts in different banks.
    for (int item = member; item < ROWS * (width / COLUMNS); item += MEMBERS) {
        const int row = item % ROWS, x = item / ROWS * COLUMNS;
        Total totals[COLUMNS];
#define ALONG(t) lines[PLACE(row, x * COLUMN_STRIDE + (t), LINE_PITCH)]
        SLIDE(totals, COLUMNS, COLUMN_KERNEL, COLUMN_STRIDE, ALONG)
#if RESULT_PITCH  // Narrow pixels go through local memory again, to leave it in whole rows.
        EACH(i, COLUMNS) results[PLACE(row, x + i, RESULT_PITCH)] = totals[i];
    }
    BARRIER();
    for (int x = member; x < width; x += MEMBERS) {
        EACH(row, ROWS) write_output(args, ARRAY(1), ARRAY(2), n, c, first_h + row, first_w + x, top, left, results[PLACE(row, x, RESULT_PITCH)]);
#else
        EACH(i, COLUMNS) write_output(args, ARRAY(1), ARRAY(2), n, c, first_h + row, first_w + x + i, top, left, totals[i]);
#endif
    }
}
