// Sums, means, maxima and minima of blocks, with a TEAM of work-items for each.

#define TEAMS (WORK_GROUP / TEAM)
// Neighbouring work-items take neighbouring memory: channels if there are any, else the cells of a block.
#define MEMBER_STEP (CHANNELS_LAST ? TEAMS : 1)
// Summing so many loads apart keeps the rounding error of a large block small.
#define RUN 64

KERNEL(NAME) {
    const int member = LOCAL_ID / MEMBER_STEP % TEAM, team = CHANNELS_LAST ? LOCAL_ID % TEAMS : LOCAL_ID / TEAM;
    const count item = (count)GROUP_ID * TEAMS + team;
    const Block block = BLOCK(min(item, (count)ITEMS - 1));

    Total total = total_of(0, 0);
    for (uint first = member; first < (uint)LOADS; first += RUN * TEAM) {
        Total run = total_of(0, 0);
        UNROLL_8 for (uint load = first; load < min(first + RUN * TEAM, (uint)LOADS); load += TEAM) {
            Packet cells;
            if (!read_cells(args, block, load, &cells)) continue;
            EACH(lane, LANES) run = combine(run, total_of(cell_of(cells, lane), is_data(args, cell_of(cells, lane))));
        }
        total = combine(total, run);
    }

#if TEAM > 1
    SHARED Total totals[WORK_GROUP];
    totals[LOCAL_ID] = total;
    for (int distance = TEAM / 2; distance; distance /= 2) {
        BARRIER();
        if (member < distance) totals[LOCAL_ID] = total = combine(total, totals[LOCAL_ID + distance * MEMBER_STEP]);
    }
#endif

    if (!member && item < (count)ITEMS) store_result(block, total.cells ? finish(args, total) : (u64)EMPTY);
}
