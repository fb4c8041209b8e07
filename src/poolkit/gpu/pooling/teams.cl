// Pooling with a team of TEAM_ROWS x TEAM_COLUMNS work-items for each output cell. It loops over the taps,
// so it serves any window: global, adaptive or huge. With one lane, aligned rows move in packets of
// ROW_BYTES.

#define TEAM (TEAM_ROWS * TEAM_COLUMNS)
#define TEAMS (WORK_GROUP / TEAM)
#define CELL_BYTES (LANES * SIZE)
// Neighbouring work-items take neighbouring memory: channels if those are last, else taps.
#define MEMBER_STEP (CHANNELS_LAST ? TEAMS : 1)

KERNEL(NAME) {
    const int member = LOCAL_ID / MEMBER_STEP % TEAM, team = CHANNELS_LAST ? LOCAL_ID % TEAMS : LOCAL_ID / TEAM;
    const count item = (count)GROUP_ID * TEAMS + team;
    count rest = min(item, (count)ITEMS - 1);
    int c = FIRST_C + (CHANNELS_LAST ? take(&rest, CELLS_ACROSS) * LANES : 0);
    const int ow = FIRST_W + take(&rest, BOX_W), oh = FIRST_H + take(&rest, BOX_H);
    if (!CHANNELS_LAST) c += take(&rest, CELLS_ACROSS);
    const int n = FIRST_N + (int)rest;

    const Span rows = CELLS(ROW, oh), columns = CELLS(COLUMN, ow);
    const int each = ROW_BYTES / CELL_BYTES;
    Total total = identity();
    for (int i = member / TEAM_COLUMNS; i < rows.taps; i += TEAM_ROWS) {
        GLOBAL const uchar* row = ARRAY(0) + AT(SRC, n, c, rows.first + i * ROW_DILATION, 0);
        // Summing each row apart keeps the rounding error of a large window small.
        Total line = identity();
        UNROLL_8 for (int j = member % TEAM_COLUMNS * each; j < columns.taps; j += TEAM_COLUMNS * each) {
            const int w = columns.first + j * COLUMN_DILATION, at = i * ROW_DILATION * COLUMN_SIZE + w;
            const Packet packet = load_global(row + (offset)w * SRC_W, ROW_BYTES);
            EACH(k, each) line = combine(line, lift(each == 1 ? packet : packet_of(get(packet, k, SIZE)), at + k));
        }
        total = combine(total, line);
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
    store_global(ARRAY(1) + AT(DST, n, c, oh, ow), LANES * OUT_SIZE, finish(args, total, rows.taps * columns.taps, divisor_of(args, oh, ow)));
#if INDICES
    i64 numbers[LANES];
    EACH(lane, LANES) numbers[lane] = index_of(args, n, c + lane, oh, ow, rows.first, total.at[lane]);
    store_indices(ARRAY(2) + AT(IDX, n, c, oh, ow), numbers, LANES);
#endif
}
