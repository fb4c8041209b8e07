// Pooling with a team of work-items for each output cell: TEAM_LINES share the window's rows, of all its slices,
// and TEAM_COLUMNS share a row. It loops over the taps, so it serves any window: global, adaptive or huge.
//
// With one lane, rows move in aligned packets of ROW_BYTES. Unless they are ALIGNED, their ends go singly.
// If there are too few windows to fill the device, each is SHARED_OUT among several teams. They leave their totals
// in the workspace, and a second launch, which JOINS, has a team combine those.

#define TEAM (TEAM_LINES * TEAM_COLUMNS)
#define TEAMS (WORK_GROUP / TEAM)
#define PARTS (LINE_PARTS * COLUMN_PARTS)
#define ROW_READERS (TEAM_COLUMNS * COLUMN_PARTS)
#define CELL_BYTES (LANES * SIZE)
#define ROW_CELLS (ROW_BYTES / CELL_BYTES)
// Neighbouring work-items take neighbouring memory: channels if those are last, else taps.
#define MEMBER_STEP (CHANNELS_LAST ? TEAMS : 1)

// A reducer may fill in parameters from an array, and may have NOTES for a second output.
#ifndef LOADED
#define LOADED(args) args
#endif

typedef struct { GLOBAL const uchar* start; bool is_padding; int at; } Row;

INLINE Packet load_cells(const Args args, Row row, int w, int bytes) {
    const int inside = bordered(w, COLUMN_SIZE);
    const Packet cells = load_global(row.start + (offset)inside * SRC_W, bytes);
    return BORDER == ZEROS && (row.is_padding || inside != w) ? packet_of(EVERY(ZERO_IN & MASK)) : cells;
}

// One reader's share of a row. Summing each row apart keeps the rounding error of a large window small.
INLINE Total reduce_row(const Args args, Row row, Span columns, int reader) {
    const int to_boundary = -(int)(size_t)(row.start + (offset)columns.first * SIZE) & (ROW_BYTES - 1);
    const int head = ALIGNED ? 0 : min(to_boundary / SIZE, columns.taps), loads = (uint)(columns.taps - head) / ROW_CELLS;
    Total total = identity();
    // A BATCH of loads is in flight before any is used.
    ROLLED for (int first = reader; first < loads; first += BATCH * ROW_READERS) {
        const int w = columns.first + head + first * ROW_CELLS * COLUMN_DILATION, step = ROW_READERS * ROW_CELLS * COLUMN_DILATION;
        Packet packets[BATCH];
        EACH(i, BATCH) packets[i] = !i || i * ROW_READERS < loads - first ? load_cells(args, row, w + i * step, ROW_BYTES) : packet_of(0);
        EACH(i, BATCH) {
            if (i && i * ROW_READERS >= loads - first) continue;
            EACH(k, ROW_CELLS) total = combine(total, lift(ROW_CELLS == 1 ? packets[i] : packet_of(get(packets[i], k, SIZE)), row.at + w + i * step + k));
        }
    }
    if (!ALIGNED) ROLLED for (int end = reader; end < columns.taps - loads * ROW_CELLS; end += ROW_READERS) {
        const int w = columns.first + end + (end < head ? 0 : loads * ROW_CELLS);
        total = combine(total, lift(load_cells(args, row, w, CELL_BYTES), row.at + w));
    }
    return total;
}

// One member's share of a window. Places count from its corner.
INLINE Total reduce_window(const Args args, GLOBAL const uchar* plane, Point window, int part, int member) {
    const Span slices = CELLS(SLICE, window.d), rows = CELLS(ROW, window.h), columns = CELLS(COLUMN, window.w);
    const int first_line = (uint)part / COLUMN_PARTS * TEAM_LINES + member / TEAM_COLUMNS;
    const int reader = (uint)part % COLUMN_PARTS * TEAM_COLUMNS + member % TEAM_COLUMNS;
    const Point corner = corner_of(args, window);
    Total total = identity();
    for (int line = first_line; line < slices.taps * rows.taps; line += TEAM_LINES * LINE_PARTS) {
        const int slice = RANK > 2 ? (uint)line / (uint)rows.taps : 0;
        const int dz = slice * SLICE_DILATION, dy = (line - slice * rows.taps) * ROW_DILATION;
        const Point start = point_of(bordered(slices.first + dz, SLICE_SIZE), bordered(rows.first + dy, ROW_SIZE), 0);
        const Row row = {plane + AT_3D(SRC, 0, 0, start), start.d != slices.first + dz || start.h != rows.first + dy,
                         INDICES ? place_at(args, point_of(start.d - corner.d, start.h - corner.h, -corner.w)) : 0};
        total = combine(total, reduce_row(args, row, columns, reader));
    }
    return total;
}

KERNEL(NAME) {
    const int member = LOCAL_ID / MEMBER_STEP % TEAM, team = CHANNELS_LAST ? LOCAL_ID % TEAMS : LOCAL_ID / TEAM;
    count group = GROUP_ID;
    const int part = JOINS ? 0 : take(&group, PARTS);
    const count item = group * TEAMS + team, own_item = min(item, (count)ITEMS - 1);
    count rest = own_item;
    int c = FIRST_C + (CHANNELS_LAST ? take(&rest, CELLS_ACROSS) * LANES : 0);
    Point window;
    window.w = FIRST_W + take(&rest, BOX_W), window.h = FIRST_H + take(&rest, BOX_H), window.d = FIRST_D + take(&rest, BOX_D);
    if (!CHANNELS_LAST) c += take(&rest, CELLS_ACROSS);
    const int n = FIRST_N + (int)rest;
#if SHARED_OUT
    GLOBAL Total* parts = (GLOBAL Total*)WORKSPACE;
#endif

#if JOINS
    Total total = identity();
    UNROLL_8 for (int i = member; i < PARTS; i += TEAM) total = combine(total, parts[own_item * PARTS + i]);
#else
    Total total = reduce_window(LOADED(args), ARRAY(0) + AT(SRC, n, c, 0, 0), window, part, member);
#endif

#if TEAM > 1
    SHARED Total totals[WORK_GROUP];
    totals[LOCAL_ID] = total;
    for (int distance = TEAM / 2; distance; distance /= 2) {
        BARRIER();
        if (member < distance) totals[LOCAL_ID] = total = combine(total, totals[LOCAL_ID + distance * MEMBER_STEP]);
    }
#endif

    if (member || item >= (count)ITEMS) return;
#if SHARED_OUT && !JOINS
    parts[item * PARTS + part] = total;
#else
    const Packet result = finish(LOADED(args), total, cells_of(args, window), divisor_of(args, window));
    store_global(OUTPUT + AT_3D(DST, n, c, window), LANES * SIZE, result);
#if INDICES
    i64 numbers[LANES];
    EACH(lane, LANES) numbers[lane] = index_of(args, n, c + lane, window, place_of(total, lane));
    store_indices(ARRAY(2) + AT_3D(IDX, n, c, window), numbers, LANES);
#elif NOTES
    write_notes(LOADED(args), ARRAY(3), n, c, total);
#endif
#endif
}
