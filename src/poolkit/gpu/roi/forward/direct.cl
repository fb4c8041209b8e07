// The schedule for any map and any kind of box. An item is one cell of one bin, and a group does a chunk of the
// items of one box. Only the device sees the boxes, so each group fits its chunk and its teams to its box's bins.
//
// Items go through the bins TOGETHER cells at a time, and all boxes do a chunk before any does the next. So
// overlapping bins meet in a group's cache, and overlapping boxes in the device's.

INLINE int floor_log2(int x) { return 31 - clz(max(x, 1)); }

// The planner counts on the largest bins. Smaller ones go in longer chunks, which leaves the last groups none.
INLINE int chunk_for(const Args args, int terms) {
    return clamp_int(1 << floor_log2(WORK_GROUP * TERMS_EACH) >> floor_log2(terms), LEAST_CHUNK, MOST_CHUNK);
}

// A team grows to employ a chunk's spare work-items, and to read whole lines of a plane, while each has enough to do.
INLINE Member team_for(const Args args, Point size, int terms, int chunk) {
    const int most = floor_log2(terms) - floor_log2(TERMS_EACH), spare = floor_log2(WORK_GROUP) - floor_log2(min(chunk, BOX_ITEMS));
    const int line = BY_LINES ? min(floor_log2(min(size.w, 32)), most - 1) : 0;
    const int bits = clamp_int(min(max(spare, line), most + 1), 0, floor_log2(TEAM));
    Member team = alone();
    if (HAS_TEAMS) team.across = min(bits, floor_log2(size.w)), team.down = bits - team.across;
    return team;
}

INLINE void run_chunk(OPERANDS, GLOBAL const uchar* map, Row row, int index, bool marked, count chunks_before, LOCAL Total* totals) {
    const Box box = box_of(args, row);
    const Point size = bin_size(args, box);
    const int terms = min(size.h, 1 << 15) * min(size.w, 1 << 15), chunk = chunk_for(args, terms);
    Member member = team_for(args, size, terms, chunk);
    // Neighbouring work-items read neighbouring memory: the next cell of a line, or the next channels.
    const int bits = member.down + member.across, teams = WORK_GROUP >> bits;
    const int number = BY_LINES ? LOCAL_ID & ((1 << bits) - 1) : LOCAL_ID >> (floor_log2(WORK_GROUP) - bits);
    const int team = BY_LINES ? LOCAL_ID >> bits : LOCAL_ID & (teams - 1);
    member.x = number & ((1 << member.across) - 1);
    member.y = number >> member.across;

    const count first = (count)min((u64)chunks_before * chunk, (u64)ITEMS), stop = min(first + chunk, (count)ITEMS);
    // With a constant step, LLVM counts bins in integers of a few bits, which Oclgrind gets wrong.
    ROLLED for (count next = first; next < stop; next += min(teams, chunk)) {
        count rest = next + team;
        const int near = take(&rest, TOGETHER);
        Point bin;
        bin.w = FIRST_W + take(&rest, BOX_W);
        bin.h = FIRST_H + take(&rest, BOX_H);
        bin.d = FIRST_D + take(&rest, BOX_D);
        const int cell = (int)rest * TOGETHER + near, c = FIRST_C + CHANNEL_OF(cell);
        const bool exists = next + team < stop && cell < CELLS;
        const offset plane = BY_POSITION ? (offset)(bin.h * BIN_COLUMNS + bin.w) * SRC_BIN : 0;
        Total total;
        if (exists) total = reduce_bin(args, in_map(map + (AT(SRC, row.image, c, 0, 0) + plane)), box, bin, member);
#if HAS_TEAMS
        for (int distance = 1 << bits >> 1; distance; distance /= 2) {
            if (exists && number >= distance && number < 2 * distance) totals[LOCAL_ID] = total;
            BARRIER();
            if (exists && number < distance) total = combine(total, totals[LOCAL_ID + distance * (BY_LINES ? 1 : teams)]);
            if (distance == 1) BARRIER();
        }
#endif
        if (exists && !number) write_bin(WITH_OPERANDS, index, c, box, bin, total, marked);
    }
}

KERNEL(NAME) {
    SHARED Total totals[HAS_TEAMS ? WORK_GROUP : 1];
    count rest = GROUP_ID;
    const int index = FIRST_N + TAKE(&rest, BOX_N);
    const Row row = read_row(args, ARRAY(ROIS), index);
    const bool marked = is_marked(receipt, row, index, !rest && !LOCAL_ID);
    const int level = level_of(args, row);
    run_chunk(ARRAY_ARGUMENTS, at_level(args, level), MAP_OF(level), row, index, marked, rest, totals);
}
