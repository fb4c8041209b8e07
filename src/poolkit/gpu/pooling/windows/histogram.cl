// The MODE or the median of large windows or blocks. A team keeps the histogram of one window, and slides it along
// a STRETCH of neighbours. At each step only one tap of each line leaves, and one enters.
//
// A narrow element is its own bin. For any other, the team first SORTS the keys under its stretch, and a cell's bin
// is the place of its key among them.
// For a median, further levels each count 16 bins of the one below. For a mode, tier n counts the bins that hold at
// least n cells, and sums their numbers, which names the bin if there is only one.

#if IN_LOCAL
#define MEMORY LOCAL
#else
#define MEMORY GLOBAL
#endif

#define INTERLEAVED 0
#define TAPS_IN_WINDOW (LINES * KERNEL_ACROSS)
#define CELLS_UNDER (LINES * (KERNEL_ACROSS + STRETCH - 1))
#define NO_BIN 0xFFFFFFFFu
#define SHARE_OF(i, number) ROLLED for (int i = MEMBER; i < (number); i += TEAM)

// A team's memory starts with its counters, of which the first two are special.
#define VALID_CELLS counters[0]
#define NANS counters[1]
#define FIRST_TIED counters[1]
#define BIN_COUNT(bin) counters[BINS / 8 + (bin)]
#define TIER(n) (counters + BINS / 8 + BINS + 2 * (n))
#define SORTED ((MEMORY key*)(counters + COUNTERS))
#define BINS_OF_CELLS ((MEMORY uint*)(SORTED + BINS))

INLINE bool load_key(OPERANDS, Tap tap, key* k) {
    if (!tap.exists || IS_MASKED(tap)) return false;
    const word bits = element_of(load_cells(WITH_OPERANDS, tap, SIZE), 0);
    *k = key_of(bits);
    return is_data(args, bits);
}

INLINE uint bin_at(OPERANDS, MEMORY uint* counters, Tap tap) {
    key k;
    if (!load_key(WITH_OPERANDS, tap, &k)) return NO_BIN;
    if (!SORTS) return (uint)(min(k, (key)(MASK - BIAS)) + BIAS);
    uint bin = 0;
    for (uint step = BINS / 2; step; step /= 2) bin += SORTED[bin + step - 1] < k ? step : 0;
    return bin;
}

INLINE key key_in(const Args args, MEMORY uint* counters, uint bin) { return SORTS ? SORTED[bin] : (key)(bin - BIAS); }

// The cells under a stretch are numbered across the lines first.
INLINE Tap cell_numbered(const Args args, Window first, int number) {
    count taps = number;
    const int line = TAKE(&taps, LINES);
    return along(args, first, tap_of(args, first, line, true), ACROSS, (int)taps);
}

// This is Batcher's bitonic sort.
INLINE void sort_keys(OPERANDS, MEMORY uint* counters, Window first) {
    SHARE_OF(i, BINS) {
        key k;
        SORTED[i] = i < CELLS_UNDER && load_key(WITH_OPERANDS, cell_numbered(args, first, i), &k) ? k : HIGHEST_KEY;
    }
    ROLLED for (int length = 2; length <= BINS; length *= 2) ROLLED for (int apart = length / 2; apart; apart /= 2) {
        BARRIER();
        SHARE_OF(pair, BINS / 2) {
            const int i = 2 * pair - (pair & (apart - 1));
            const key a = SORTED[i], b = SORTED[i + apart];
            if (i & length ? a < b : b < a) SORTED[i] = b, SORTED[i + apart] = a;
        }
    }
    BARRIER();
    SHARE_OF(i, CELLS_UNDER) BINS_OF_CELLS[i] = bin_at(WITH_OPERANDS, counters, cell_numbered(args, first, i));
}

// The cells from `entering` to `stop` are counted, and the `leaving` cells from `left` on no longer are.
INLINE void slide(OPERANDS, MEMORY uint* counters, Window first, int entering, int stop, int left, int leaving) {
    int cells = 0;
    SHARE_OF(i, stop - entering + leaving) {
        const int change = i < leaving ? -1 : 1, number = i < leaving ? left + i : entering + i - leaving;
        const uint bin = SORTS ? BINS_OF_CELLS[number] : bin_at(WITH_OPERANDS, counters, cell_numbered(args, first, number));
        if (bin == NO_BIN) continue;
        const uint before = atomic_add(&BIN_COUNT(bin), (uint)change);
        cells += change;
#if MODE
        atomic_add(TIER(before + (change > 0)), (uint)change);
        atomic_add(TIER(before + (change > 0)) + 1, change * bin);
#else
        for (int shift = 4; shift <= TOP_SHIFT; shift += 4) atomic_add(counters + ((BINS + bin) >> shift), (uint)change);
        if (FLOAT && is_nan(bits_of(key_in(args, counters, bin)))) atomic_add(&NANS, (uint)change);
#endif
    }
    if (cells) atomic_add(&VALID_CELLS, (uint)cells);
}

// The key at a place in the window's sorted order.
INLINE key key_at(const Args args, MEMORY uint* counters, uint place) {
    uint bin = 0;
    for (int shift = TOP_SHIFT; shift >= 0; shift -= 4) {
        bin *= 16;
        MEMORY const uint* level = counters + (shift ? BINS >> shift : BINS / 8) + bin;
        uint under = 0, passed = 0;
        EACH(i, 15) {
            under += level[i];
            if (under <= place) passed = under, bin++;
        }
        place -= passed;
    }
    return key_in(args, counters, bin);
}

// If several bins are the fullest, the members look for the window's first cell in any of them.
INLINE uint fullest_bin(OPERANDS, MEMORY uint* counters, Window window) {
    int top = 0;
    for (int bit = 1 << (31 - clz(TAPS_IN_WINDOW)); bit; bit /= 2) top += top + bit <= TAPS_IN_WINDOW && *TIER(top + bit) ? bit : 0;
    if (*TIER(top) <= 1) return TIER(top)[1];
    SHARE_OF(number, TAPS_IN_WINDOW) {
        const uint bin = bin_at(WITH_OPERANDS, counters, tap_of(args, window, number, false));
        const uint to_end = TAPS_IN_WINDOW - number, offer = bin != NO_BIN && BIN_COUNT(bin) == (uint)top ? to_end : 0;
        if (atomic_max(&FIRST_TIED, offer) > to_end || offer) break;
    }
    return NO_BIN;
}

INLINE void rank_window(OPERANDS, MEMORY uint* counters, Window window, bool exists) {
    const int cells = VALID_CELLS;
    const bool stores = exists && !MEMBER;
    key low = 0, high = 0;
#if MODE
    const uint bin = exists ? fullest_bin(WITH_OPERANDS, counters, window) : 0;
    BARRIER();
    if (stores && bin != NO_BIN) low = key_in(args, counters, bin);
    if (stores && bin == NO_BIN) load_key(WITH_OPERANDS, tap_of(args, window, TAPS_IN_WINDOW - FIRST_TIED, false), &low), FIRST_TIED = 0;
    const bool has_nan = false;
#else
    if (stores && cells) low = high = key_at(args, counters, (cells - 1) / 2);
    if (stores && cells && cells % 2 == 0) high = key_at(args, counters, cells / 2);
    const bool has_nan = FLOAT && NANS;
    BARRIER();
#endif
    if (stores) store_global(ARRAY(DST) + result_offset(args, window), RESULT_SIZE, ranked(args, low, high, cells, has_nan));
}

KERNEL(NAME) {
#if IN_LOCAL
    SHARED_PIECES(pieces, LOCAL_BYTES);
    LOCAL uint* counters = (LOCAL uint*)pieces + OWN_TEAM * TEAM_WORDS;
#else
    GLOBAL uint* counters = (GLOBAL uint*)ARRAY(WORKSPACE) + ((offset)GROUP_ID * TEAMS + OWN_TEAM) * TEAM_WORDS;
#endif
    ROLLED for (count round = (count)GROUP_ID * TEAMS; round < (count)ITEMS; round += (count)GROUPS * TEAMS) {
        const count item = round + OWN_TEAM;
        const Window first = window_of(args, min(item, (count)ITEMS - 1));
        BARRIER();
        SHARE_OF(i, COUNTERS) counters[i] = 0;
#if SORTS
        sort_keys(WITH_OPERANDS, counters, first);
#endif
        BARRIER();
        ROLLED for (int o = 0; o < STRETCH; o++) {
            const int stop = TAPS_IN_WINDOW + o * LINES;
            slide(WITH_OPERANDS, counters, first, o ? stop - LINES : 0, stop, (o - 1) * LINES, o ? LINES : 0);
            BARRIER();
            const Window window = moved(first, o);
            rank_window(WITH_OPERANDS, counters, window, item < (count)ITEMS && window.x[ACROSS] < WINDOWS_ACROSS);
        }
    }
}
