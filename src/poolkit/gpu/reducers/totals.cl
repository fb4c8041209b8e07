// What schedules build from any reducer's Total.

#ifndef PREPARED
#define PREPARED(channel) args
#endif

#define CELL_BYTES (LANES * SIZE)
#define RESULT_BYTES (LANES * RESULT_SIZE)
#define ZERO_CELL packet_of(EVERY(ZERO_IN & MASK))

// If the layer CLAMPS, its results have the type of its input.
INLINE Packet finish(const Args args, Total total, int cells, int divisor) {
    const Packet results = results_of(args, total, cells, divisor);
#if CLAMPS
    const uint low = (uint)LOWEST & MASK, high = (uint)HIGHEST & MASK;
    Packet p = packet_of(0);
    EACH(i, LANES) {
        const uint bits = get(results, i, SIZE);
        const bool is_low = FLOAT ? to_float(bits) < to_float(low) : to_int(bits) < to_int(low);
        const bool is_high = FLOAT ? to_float(bits) > to_float(high) : to_int(bits) > to_int(high);
        put(&p, i, SIZE, is_low ? low : is_high ? high : bits);
    }
    return p;
#else
    return results;
#endif
}

// The total of so many cells that are real zero.
INLINE Total zeros(const Args args, int cells) {
    Total total = identity(), doubled = lift(args, ZERO_CELL, 0);
    for (; cells; cells >>= 1) {
        if (cells & 1) total = combine(total, doubled);
        doubled = combine(doubled, doubled);
    }
    return total;
}

// A total as it is kept in memory, where it takes KEPT_BYTES.
#define KEPT_PACKETS ((KEPT_BYTES + 15) / 16)
typedef union { Total total; Packet packets[KEPT_PACKETS]; } Kept;

INLINE Kept kept_of(Total total) {
    Kept kept;
#if KEEPS_CELLS
    kept.packets[0] = best_cell(total);
#else
    kept.total = total;
#endif
    return kept;
}

INLINE Total restored(const Args args, Kept kept) { return KEEPS_CELLS ? lift(args, kept.packets[0], 0) : kept.total; }

// The total of a long series. What each addition loses to rounding joins the next term, as in Kahan's method,
// so the error of a float sum does not grow with its length.
typedef struct { Total total, lost; } Running;

INLINE Running nothing_yet(void) {
    const Running running = {identity(), identity()};
    return running;
}

INLINE void accumulate(Running* running, Total term) {
#if ROUNDS
    const Total before = running->total;
    term = combine(running->lost, term);
    running->total = combine(before, term);
    running->lost = lost_in_total(before, term, running->total);
#else
    running->total = combine(running->total, term);
#endif
}

// This sets `into` to the total of `term` for each `t` under `terms`. Eight at a time are added plainly.
#define FOLD(into, t, terms, term)                                      \
    {                                                                   \
        Running running = nothing_yet();                                \
        int done = 0;                                                   \
        ROLLED for (; done + 8 <= (terms); done += 8) {                 \
            Total eight = identity();                                   \
            EACH(step, 8) {                                             \
                const int t = done + step;                              \
                eight = step ? combine(eight, term) : term;             \
            }                                                           \
            accumulate(&running, eight);                                \
        }                                                               \
        Total rest = running.lost;                                      \
        EACH(step, 7) {                                                 \
            const int t = done + step;                                  \
            if (t >= (terms)) break;                                    \
            rest = combine(rest, term);                                 \
        }                                                               \
        into = combine(running.total, rest);                            \
    }
