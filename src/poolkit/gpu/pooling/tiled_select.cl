// Modes and medians of blocks, with a work-item for each. It sorts nothing, but passes over its keys again and
// again. Those of a small block are HELD in registers, and the others come from the cache.

typedef struct {
    Block block;
    key held[HELD ? HELD : 1];
    uint skipped;  // Held as HIGHEST.
} Keys;

// The lowest key from some bound on, how many keys are under it, and how many equal it.
typedef struct { key k; uint under, equal; } Rank;

INLINE void note(Rank* r, key bound, key k) {
    if (k < bound) r->under++;
    else if (k < r->k) r->k = k, r->equal = 1;
    else r->equal += k == r->k;
}

INLINE Rank rank_from(const Args args, const Keys* keys, key bound) {
    Rank r = {HIGHEST, 0, 0};
#if HELD
    EACH(i, HELD) note(&r, bound, keys->held[i]);
    if (r.k == HIGHEST) r.equal -= keys->skipped;
#else
    for (uint load = 0; load < (uint)LOADS; load++) {
        Packet cells;
        if (!read_cells(args, keys->block, load, &cells)) continue;
        EACH(lane, LANES) if (is_data(args, cell_of(cells, lane))) note(&r, bound, key_of(cell_of(cells, lane)));
    }
#endif
    return r;
}

INLINE Rank next_rank(const Args args, const Keys* keys, Rank r) { return rank_from(args, keys, r.k + 1); }

INLINE u64 mode(const Args args, const Keys* keys, uint cells) {
    Rank r = rank_from(args, keys, LOWEST), best = r;
    while (r.under + r.equal + best.equal < cells) {
        r = next_rank(args, keys, r);
        if (r.equal > best.equal) best = r;
    }
    return stored_key(args, best.k);
}

// The key at a place in sorted order. Many keys take fewer passes by bisection than one after the other.
INLINE Rank rank_at(const Args args, const Keys* keys, uint place) {
    const word lowest = (word)0 - IN_BIAS;
    word above = 0;
    if (!HELD && LOADS * LANES > 2 * IN_BITS) {
        for (word bit = IN_SIGN; bit; bit >>= 1) {
            if (rank_from(args, keys, (key)(lowest + above + bit)).under <= place) above += bit;
        }
    }
    Rank r = rank_from(args, keys, (key)(lowest + above));
    while (r.under + r.equal <= place) r = next_rank(args, keys, r);
    return r;
}

INLINE u64 median(const Args args, const Keys* keys, uint cells, bool has_highest) {
    const Rank low = rank_at(args, keys, (cells - 1) / 2);
    const key high = low.under + low.equal > cells / 2 ? low.k : next_rank(args, keys, low).k;
    if (!IN_FLOAT) return finish(args, combine(total_of(low.k & IN_MASK, 1), total_of(high & IN_MASK, 1)));
    const float x = real_of(low.k), y = real_of(has_highest ? HIGHEST : high);
    return stored_real(args, fabs(x + y) == INFINITE ? x * 0.5f + y * 0.5f : (x + y) * 0.5f);
}

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    Keys keys;
    keys.block = BLOCK(GLOBAL_ID), keys.skipped = 0;
#if HELD
    EACH(load, HELD / LANES) {
        Packet cells = packet_of(0);
        const bool exists = read_cells(args, keys.block, load, &cells);
        EACH(lane, LANES) {
            const bool is_valid = exists && is_data(args, cell_of(cells, lane));
            keys.held[load * LANES + lane] = is_valid ? key_of(cell_of(cells, lane)) : HIGHEST;
            keys.skipped += !is_valid;
        }
    }
#endif
    const Rank top = rank_from(args, &keys, HIGHEST);
    const uint cells = top.under + top.equal;
    if (!cells) store_result(keys.block, (u64)EMPTY);
    else store_result(keys.block, OP == MODE ? mode(args, &keys, cells) : median(args, &keys, cells, top.equal));
}
