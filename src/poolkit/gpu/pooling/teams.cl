// Pooling with a team of work-items for each output cell: TEAM_LINES share the window's rows, of all its slices,
// and TEAM_COLUMNS share a row. It loops over the taps, so it serves any window: global, adaptive or huge.
//
// With one lane, rows move in aligned packets of ROW_BYTES. Unless they are ALIGNED, their ends go singly.

#define TEAM (TEAM_LINES * TEAM_COLUMNS)
#define TEAMS (WORK_GROUP / TEAM)
#define CELL_BYTES (LANES * SIZE)
#define ROW_CELLS (ROW_BYTES / CELL_BYTES)
// Neighbouring work-items take neighbouring memory: channels if those are last, else taps.
#define MEMBER_STEP (CHANNELS_LAST ? TEAMS : 1)

INLINE Total tap(const Args args, GLOBAL const uchar* row, bool row_is_padding, int row_at, int w) {
    const int inside = bordered(w, COLUMN_SIZE);
    const Packet cell = load_global(row + (offset)inside * SRC_W, CELL_BYTES);
    return lift(BORDER == ZEROS && (row_is_padding || inside != w) ? packet_of(EVERY(ZERO_IN & MASK)) : cell, row_at + w);
}

// One member's share of a row. Summing each row apart keeps the rounding error of a large window small.
INLINE Total reduce_row(const Args args, GLOBAL const uchar* row, bool is_padding, int row_at, Span columns, int member) {
    Total total = identity();
#if ROW_CELLS == 1
    UNROLL_8 for (int j = member; j < columns.taps; j += TEAM_COLUMNS) {
        total = combine(total, tap(args, row, is_padding, row_at, columns.first + j * COLUMN_DILATION));
    }
#else
    const int to_boundary = -(int)(size_t)(row + (offset)columns.first * SIZE) & (ROW_BYTES - 1);
    const int head = ALIGNED ? 0 : min(to_boundary / SIZE, columns.taps), packets = (uint)(columns.taps - head) / ROW_CELLS;
    // The ends are loaded first, so that they are in flight with the packets.
    if (!ALIGNED) EACH(round, (2 * ROW_CELLS - 3) / TEAM_COLUMNS + 1) {
        const int end = round * TEAM_COLUMNS + member, j = end < head ? end : end + packets * ROW_CELLS;
        if (j < columns.taps) total = combine(total, tap(args, row, false, row_at, columns.first + j));
    }
    UNROLL_8 for (int j = member; j < packets; j += TEAM_COLUMNS) {
        const int w = columns.first + head + j * ROW_CELLS;
        const Packet packet = load_global(row + (offset)w * SIZE, ROW_BYTES);
        EACH(k, ROW_CELLS) total = combine(total, lift(packet_of(get(packet, k, SIZE)), row_at + w + k));
    }
#endif
    return total;
}

KERNEL(NAME) {
    const int member = LOCAL_ID / MEMBER_STEP % TEAM, team = CHANNELS_LAST ? LOCAL_ID % TEAMS : LOCAL_ID / TEAM;
    const count item = (count)GROUP_ID * TEAMS + team;
    count rest = min(item, (count)ITEMS - 1);
    int c = FIRST_C + (CHANNELS_LAST ? take(&rest, CELLS_ACROSS) * LANES : 0);
    Point window;
    window.w = FIRST_W + take(&rest, BOX_W), window.h = FIRST_H + take(&rest, BOX_H), window.d = FIRST_D + take(&rest, BOX_D);
    if (!CHANNELS_LAST) c += take(&rest, CELLS_ACROSS);
    const int n = FIRST_N + (int)rest;

    const Span slices = CELLS(SLICE, window.d), rows = CELLS(ROW, window.h), columns = CELLS(COLUMN, window.w);
    Total total = identity();
    for (int line = member / TEAM_COLUMNS; line < slices.taps * rows.taps; line += TEAM_LINES) {
        const int slice = SLICE_KERNEL > 1 ? (uint)line / (uint)rows.taps : 0;
        const int dz = slice * SLICE_DILATION, dy = (line - slice * rows.taps) * ROW_DILATION;
        const Point start = point_of(bordered(slices.first + dz, SLICE_SIZE), bordered(rows.first + dy, ROW_SIZE), 0);
        const bool is_padding = start.d != slices.first + dz || start.h != rows.first + dy;
        const int row_at = INDICES ? (dz * ROW_SIZE + dy) * COLUMN_SIZE : 0;
        total = combine(total, reduce_row(args, ARRAY(0) + AT_3D(SRC, n, c, start), is_padding, row_at, columns, member % TEAM_COLUMNS));
    }

#if TEAM > 1
    SHARED Total totals[WORK_GROUP];
    totals[LOCAL_ID] = total;
    for (int distance = TEAM / 2; distance; distance /= 2) {
        BARRIER();
        if (member < distance) totals[LOCAL_ID] = total = combine(total, totals[LOCAL_ID + distance * MEMBER_STEP]);
    }
#endif

    if (member || item >= (count)ITEMS) return;
    const Packet result = finish(args, total, cells_of(args, window), divisor_of(args, window));
    store_global(ARRAY(1) + AT_3D(DST, n, c, window), LANES * SIZE, result);
#if INDICES
    i64 numbers[LANES];
    EACH(lane, LANES) {
        const Point cell = cell_at(args, place_of(total, lane), point_of(slices.first, rows.first, 0), ROW_SIZE, COLUMN_SIZE);
        numbers[lane] = index_of(args, n, c + lane, window, cell);
    }
    store_indices(ARRAY(2) + AT_3D(IDX, n, c, window), numbers, LANES);
#endif
}
