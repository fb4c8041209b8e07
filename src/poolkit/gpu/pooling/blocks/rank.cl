// The MODE or the median of a small window or block. A work-item holds the keys of all its TAPS in registers.

// The first cell to hold one of the most frequent values. A skipped cell is held as the lowest key.
INLINE key mode_of(const key* keys, const bool* is_valid) {
    key mode = 0;
    int most = 0, skipped = 0;
    EACH(back, TAPS_HELD) {
        const int i = TAPS_HELD - 1 - back;
        int equal = keys[i] == LOWEST_KEY ? 1 - skipped : 1;
        EACH(later, back) equal += keys[i + 1 + later] == keys[i];
        if (is_valid[i] && equal >= most) most = equal, mode = keys[i];
        skipped += !is_valid[i];
    }
    return mode;
}

// The planner lists the pairs of a NETWORK that sorts. The compiler drops those that the middle does not need.
#define ORDER(i, j)                              \
    {                                            \
        const key lower = min(keys[i], keys[j]); \
        keys[j] = max(keys[i], keys[j]);         \
        keys[i] = lower;                         \
    }

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    const Window window = window_of(args, GLOBAL_ID);
    key keys[TAPS_HELD];
    bool is_valid[TAPS_HELD], has_nan = false;
    int skipped = 0;
    EACH(load, TAPS_HELD / PACKET_CELLS) {
        const Tap tap = tap_of(args, window, load * PACKET_CELLS, false);
        const bool exists = tap.exists && !IS_MASKED(tap);
        const Packet cells = exists ? load_cells(WITH_OPERANDS, tap, PACKET_CELLS * SIZE) : packet_of(0);
        EACH(k, PACKET_CELLS) {
            const int i = load * PACKET_CELLS + k;
            const word bits = element_of(cells, k);
            is_valid[i] = exists && is_data(args, bits);
            has_nan |= is_valid[i] && is_nan(bits);
            // Skipped cells go to the two ends in turn, which keeps the median in the middle.
            keys[i] = is_valid[i] ? key_of(bits) : MODE || skipped % 2 ? LOWEST_KEY : HIGHEST_KEY;
            skipped += !is_valid[i];
        }
    }
#if MODE
    const key low = mode_of(keys, is_valid), high = low;
#else
    NETWORK
    const int middle = TAPS_HELD / 2;
    const key before = keys[max(middle - 1, 0)];
    const key low = TAPS_HELD % 2 && skipped % 2 == 0 ? keys[middle] : before;
    const key high = TAPS_HELD % 2 || skipped % 2 == 0 ? keys[middle] : before;
#endif
    store_global(ARRAY(DST) + result_offset(args, window), RESULT_SIZE, ranked(args, low, high, TAPS_HELD - skipped, has_nan));
}
