// A team of work-items for each window: TEAM_LINES share its lines, and TEAM_COLUMNS share a line. It loops over
// the taps, so it serves any window: global, adaptive or huge.
//
// If a line goes IN_PACKETS, of PACKET_CELLS each, only the taps at its misaligned ends are loaded singly.
// If there are too few windows to fill the device, each is cut into PARTS. Their teams leave their totals in the
// workspace, and a second launch, which JOINS, has a team combine those.

#define PARTS (LINE_PARTS * COLUMN_PARTS)
#define READERS (TEAM_COLUMNS * COLUMN_PARTS)
#define LONGEST_BATCH 8

// Loads of so many `cells` each, from tap `first` on. From load `gap_at` on, they lie `gap` taps further.
typedef struct { int first, loads, cells, gap_at, gap; } Loads;

// One reader's share. A batch of loads is in flight before any is used.
INLINE void take_loads(OPERANDS, Window window, Tap line, Loads all, int batch, int reader, Running* running) {
    ROLLED for (uint first = reader; first < (uint)all.loads; first += batch * READERS) {
        Packet packets[LONGEST_BATCH];
        int numbers[LONGEST_BATCH];
        bool is_taken[LONGEST_BATCH];
        EACH(i, batch) {
            const uint load = first + i * READERS;
            const int skipped = all.gap && load >= (uint)all.gap_at ? all.gap : 0;
            const Tap tap = along(args, window, line, ACROSS, all.first + load * all.cells + skipped);
            is_taken[i] = (!i || load < (uint)all.loads) && !IS_MASKED(tap);
            packets[i] = is_taken[i] ? load_cells(WITH_OPERANDS, tap, all.cells * CELL_BYTES) : packet_of(0);
            numbers[i] = tap.number;
        }
        Total total = identity();
        EACH(i, batch) {
            if (!is_taken[i]) continue;
            EACH(k, all.cells) {
                const Packet cell = all.cells == 1 ? packets[i] : single(packets[i], k, SIZE);
                total = combine(total, lift(args, cell, numbers[i] + k * numbered_step(args, ACROSS)));
            }
        }
        accumulate(running, total);
    }
}

INLINE Total share_of_window(OPERANDS, Window window, int part, int member) {
    const int first_line = (uint)part / COLUMN_PARTS * TEAM_LINES + (uint)member / TEAM_COLUMNS;
    const int reader = (uint)part % COLUMN_PARTS * TEAM_COLUMNS + (uint)member % TEAM_COLUMNS;
    const Span taps = filled_taps(args, window, ACROSS);
    Running running = nothing_yet();
    for (uint number = first_line; number < (uint)LINES; number += TEAM_LINES * LINE_PARTS) {
        const Tap line = tap_of(args, window, number, true);
        if (!line.exists) continue;
        int head = 0, packed = 0;
        if (PACKET_CELLS > 1 && IN_PACKETS) {
            const size_t address = (size_t)(ARRAY(SRC) + along(args, window, line, ACROSS, taps.first).cells);
            head = ALIGNED ? 0 : min((int)(-address & (PACKET_CELLS * SIZE - 1)) / SIZE, taps.taps);
            const Loads packets = {taps.first + head, (int)((uint)(taps.taps - head) / PACKET_CELLS), PACKET_CELLS, 0, 0};
            take_loads(WITH_OPERANDS, window, line, packets, LONGEST_BATCH / 2, reader, &running);
            packed = packets.loads * PACKET_CELLS;
        }
        const Loads singles = {taps.first, taps.taps - packed, 1, head, packed};
        if (!ALIGNED) take_loads(WITH_OPERANDS, window, line, singles, SINGLES_BATCH, reader, &running);
    }
    return running.total;
}

KERNEL(NAME) {
    SHARED Total totals[HAS_TEAMS ? WORK_GROUP : 1];
    const int member = MEMBER;
    count group = GROUP_ID;
    const int part = JOINS ? 0 : take(&group, PARTS);
    const count item = group * TEAMS + OWN_TEAM, own_item = min(item, (count)ITEMS - 1);
    const Window window = window_of(args, own_item);
    const Args prepared = PREPARED(CHANNEL_OF(window));
    GLOBAL Total* parts = (GLOBAL Total*)ARRAY(WORKSPACE) + own_item * PARTS;

    Total total;
    if (JOINS) FOLD(total, t, (PARTS - member + TEAM - 1) / TEAM, parts[member + t * TEAM])
    else total = share_of_window(ARRAY_ARGUMENTS, prepared, window, part, member);

#if HAS_TEAMS
    totals[LOCAL_ID] = total;
    for (int distance = TEAM / 2; distance; distance /= 2) {
        BARRIER();
        if (member < distance) totals[LOCAL_ID] = total = combine(total, totals[LOCAL_ID + distance * MEMBER_STEP]);
    }
#endif

    if (member || item >= (count)ITEMS) return;
    if (PARTS > 1 && !JOINS) parts[part] = total;
    else store_window(ARRAY_ARGUMENTS, prepared, receipt, window, total, 0);
}
