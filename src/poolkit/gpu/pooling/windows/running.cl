// Windows along one axis, at a cost that ignores their length: van Herk's method, which subtracts nothing.
// A layer takes a launch for each axis. One that READS_TOTALS or WRITES_TOTALS has them in the workspace.
//
// A team takes a stretch of neighbouring windows that all have a middle in common, and a member a RUN of them.
// A step is the taps from one window's start to the next one's. A window is then the steps from its start to the
// middle, which are heads; the middle; and as many steps after the first window's end as it lies further on, its tails.
//
// The gradient of a mean, which SPREADS, is a sum over windows at stride 1, of the gradients set a stride apart.

#define STRETCH (TEAM * RUN)
#define STEP (SPREADS ? 1 : ALONG_STRIDE)
#define TURNS (TRADES && RUN > 1 && HAS_TEAMS)
#define KEPT_PIECE (KEPT_BYTES < 16 ? KEPT_BYTES : 16)

INLINE Total read_total(OPERANDS, Tap tap, int at) {
    if (!READS_TOTALS) return IS_MASKED(tap) ? identity() : lift(args, load_cells(WITH_OPERANDS, tap, CELL_BYTES), at);
    if (BORDER == ZEROS && tap.is_padding) return zeros(args, CELLS_IN_TAP);
    Kept kept;
    EACH(i, KEPT_PACKETS) kept.packets[i] = load_global(ARRAY(WORKSPACE) + (READ_AT + tap.cells + 16 * i), KEPT_PIECE);
    return restored(args, kept);
}

// A cell's place is the number that its tap would have in a window at the input's origin.
INLINE int place_of_corner(const Args args, Window window, bool is_final) {
    int at = 0;
    EACH(a, AXES) at += (int)(is_final || a == ACROSS ? START(ALONG, window.x[a]) : window.x[a]) * numbered_step(args, a);
    return INDICES ? at : 0;
}

// Tap t of the team's first window, which may lie past its end.
INLINE Total tap_total(OPERANDS, Window first, int t) {
    Tap tap = tap_of(args, first, 0, true);
#if SPREADS
    const int a = ACROSS, start = (int)first.x[a] + ALONG_BEFORE - (ALONG_KERNEL - 1) + t;
    const int window = (uint)start / ALONG_STRIDE;
    if (start < 0 || window * ALONG_STRIDE != start || window >= ALONG_OUT) return lift(args, packet_of(0), 0);
    tap.cells += (offset)window * ALONG(SRC);
    const Total total = read_total(WITH_OPERANDS, tap, 0);
    return DIVISOR_VARIES ? scaled_by(total, 1.0f / COUNTED(ALONG, window).taps) : total;
#else
    tap = along(args, first, tap, ACROSS, t);
    return tap.exists ? read_total(WITH_OPERANDS, tap, place_of_corner(args, first, false) + tap.number) : identity();
#endif
}

INLINE Total step_total(OPERANDS, Window first, int t) {
    const int a = ACROSS;
    if (STEP == 1) return tap_total(WITH_OPERANDS, first, t);
    Running running = nothing_yet();
    _Pragma("unroll 4") for (int i = 0; i < min(STEP, ALONG_KERNEL); i++) accumulate(&running, tap_total(WITH_OPERANDS, first, t + i));
    return running.total;
}

// Where the members of a team are neighbours, they load and store steps in turn, and trade them for their runs.
#define IN_TURN(r) (TURNS ? (r) * TEAM + MEMBER : MEMBER * RUN + (r))

INLINE void trade(const Args args, LOCAL Total* memory, Total* own, bool into_runs) {
#if TURNS
    // A gap after each run puts the runs in different banks.
    LOCAL Total* in_run = memory + LOCAL_ID * (RUN + 1);
    LOCAL Total* in_turn = memory + OWN_TEAM * TEAM * (RUN + 1);
    BARRIER();
    EACH(r, RUN) *(into_runs ? in_turn + IN_TURN(r) + (uint)IN_TURN(r) / RUN : in_run + r) = own[r];
    BARRIER();
    EACH(r, RUN) own[r] = *(into_runs ? in_run + r : in_turn + IN_TURN(r) + (uint)IN_TURN(r) / RUN);
#endif
}

// The heads of all the later members, and the tails of all the earlier ones.
INLINE Total from_others(const Args args, LOCAL Total* memory, Total head, Total tail) {
    LOCAL Total *heads = memory + LOCAL_ID, *tails = heads + WORK_GROUP;
    ROLLED for (int distance = 1; distance < 2 * TEAM; distance *= 2) {
        // The last round fetches the finished totals of the two neighbours.
        const int apart = distance < TEAM ? distance : 1;
        BARRIER();
        *heads = head, *tails = tail;
        BARRIER();
        const Total later = MEMBER + apart < TEAM ? heads[apart * MEMBER_STEP] : identity();
        const Total earlier = MEMBER >= apart ? tails[-apart * MEMBER_STEP] : identity();
        head = distance < TEAM ? combine(head, later) : later;
        tail = distance < TEAM ? combine(earlier, tail) : earlier;
    }
    return combine(head, tail);
}

INLINE void write_total(OPERANDS, GLOBAL u64* receipt, Window window, Total total) {
#if WRITES_TOTALS
    const Kept kept = kept_of(total);
    EACH(i, KEPT_PACKETS) store_global(ARRAY(WORKSPACE) + (WRITE_AT + result_offset(args, window) + 16 * i), KEPT_PIECE, kept.packets[i]);
#elif SPREADS
    const Packet results = finish(args, DIVISOR_VARIES ? total : scaled_by(total, 1.0f / DIVISOR), 1, 1);
    store_global(ARRAY(DST) + result_offset(args, window), CELL_BYTES, results);
#else
    store_window(WITH_OPERANDS, receipt, window, total, place_of_corner(args, window, true));
#endif
}

INLINE void pool_stretch(OPERANDS, GLOBAL u64* receipt, LOCAL Total* memory, Window first, bool exists) {
    const int a = ACROSS;
    Total heads[RUN], tails[RUN], core;
    EACH(r, RUN) heads[r] = step_total(WITH_OPERANDS, first, IN_TURN(r) * STEP);
    EACH(r, RUN) tails[r] = step_total(WITH_OPERANDS, first, ALONG_KERNEL + IN_TURN(r) * STEP);
    const int middle = STRETCH * STEP + MEMBER;
    FOLD(core, t, (ALONG_KERNEL - middle + TEAM - 1) / TEAM, tap_total(WITH_OPERANDS, first, middle + t * TEAM))
    trade(args, memory, heads, true);
    trade(args, memory, tails, true);

    EACH(r, RUN - 1) heads[RUN - 2 - r] = combine(heads[RUN - 2 - r], heads[RUN - 1 - r]);
    EACH(r, RUN - 1) tails[r + 1] = combine(tails[r], tails[r + 1]);
#if HAS_TEAMS
    // A window has either the heads or the tails of each other member. So each adds its share of the middle to both.
    core = combine(core, from_others(args, memory, combine(heads[0], core), combine(core, tails[RUN - 1])));
#endif
    EACH(r, RUN) heads[r] = r ? combine(combine(heads[r], core), tails[r - 1]) : combine(heads[r], core);

    trade(args, memory, heads, false);
    EACH(r, RUN) {
        const Window window = moved(first, IN_TURN(r));
        if (exists && window.x[a] >= WANTED_FROM && window.x[a] < WANTED_TO) write_total(WITH_OPERANDS, receipt, window, heads[r]);
    }
}

KERNEL(NAME) {
    SHARED Total memory[TURNS ? WORK_GROUP * (RUN + 1) : HAS_TEAMS ? 2 * WORK_GROUP : 1];
    const count item = (count)GROUP_ID * TEAMS + OWN_TEAM;
    const Window first = window_of(args, min(item, (count)ITEMS - 1));
    pool_stretch(ARRAY_ARGUMENTS, PREPARED(CHANNEL_OF(first)), receipt, memory, first, item < (count)ITEMS);
}
