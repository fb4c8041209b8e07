// The protocol between schedules and reducers. A cell is LANES elements in a packet, and a schedule uses these:
//
//   identity()                           the Total of no cells
//   lift(args, cell, at)                 the Total of one cell, whose place in its window is `at`
//   combine(a, b)                        the cells of a, and then those of b
//   finish(args, total, cells, divisor)  the stored results; so many `cells` went in, padding included
//   place_of(total, lane)                with INDICES, the `at` of the best cell
//   PREPARED(channel)                    the `args` for these, for the cells whose first channel that is
//
// This text makes them out of a reducer for one lane, which goes before it and has a Tally with the same four:
//
//   no_cells()   tally_of(args, bits, at)   merged(a, b)   result_of(args, tally, cells, divisor)
//
// A reducer that ROUNDS also has lost_in(a, b, total), which is what rounding took from b as it was merged into a.
//
// No-data is handled here for every reducer. If the input SKIPS cells, each lane counts those that it has taken.
// A reducer that needs that count keeps it itself, and defines cells_in(tally).

#ifndef TALLY_IN  // A reducer whose lanes share work takes each out of its cell by itself.
#define TALLY_IN(args, cell, lane, at) tally_of(args, element_of(cell, lane), at)
#endif

#if SKIPS && !defined(cells_in)
#define LANE_COUNTS 1
#define CELLS_IN(lane) (lane).cells
#elif SKIPS
#define CELLS_IN(lane) cells_in((lane).tally)
#else
#define CELLS_IN(lane) 1
#endif

typedef struct {
    Tally tally;
#if LANE_COUNTS
    int cells;
#endif
} Lane;

typedef struct { Lane lanes[LANES]; } Total;

INLINE Lane lane_of(Tally tally, int cells) {
    Lane lane;
    lane.tally = tally;
#if LANE_COUNTS
    lane.cells = cells;
#endif
    return lane;
}

// Both zeros of a float are one value.
INLINE bool is_data(const Args args, word bits) {
    if (SKIPS_NAN) return !is_nan(bits);
    const word nodata = (word)NODATA & MASK;
    const bool are_zeros = FLOAT && ((bits | nodata) & (SIGN - 1)) == 0;
    return !SKIPS_VALUE || (bits != nodata && !are_zeros);
}

INLINE Total identity(void) {
    Total t;
    EACH(i, LANES) t.lanes[i] = lane_of(no_cells(), 0);
    return t;
}

INLINE Total lift(const Args args, Packet cell, int at) {
    Total t;
    EACH(i, LANES) {
        t.lanes[i] = is_data(args, element_of(cell, i)) ? lane_of(TALLY_IN(args, cell, i, at), 1) : lane_of(no_cells(), 0);
    }
    return t;
}

INLINE Total combine(Total a, Total b) {
    EACH(i, LANES) a.lanes[i] = lane_of(merged(a.lanes[i].tally, b.lanes[i].tally), CELLS_IN(a.lanes[i]) + CELLS_IN(b.lanes[i]));
    return a;
}

INLINE Packet results_of(const Args args, Total t, int cells, int divisor) {
    Packet p = packet_of(0);
    EACH(i, LANES) {
        const int taken = CELLS_IN(t.lanes[i]);
        const result bits = result_of(args, t.lanes[i].tally, SKIPS ? max(taken, 1) : cells, SKIPS ? max(taken, 1) : divisor);
        put_wide(&p, i, RESULT_SIZE, taken >= MIN_COUNT ? bits : (result)EMPTY);
    }
    return p;
}

#if ROUNDS
INLINE Total lost_in_total(Total a, Total b, Total total) {
    EACH(i, LANES) a.lanes[i] = lane_of(lost_in(a.lanes[i].tally, b.lanes[i].tally, total.lanes[i].tally), 0);
    return a;
}
#endif

#ifdef CAN_SCALE
INLINE Total scaled_by(Total t, float factor) {
    EACH(i, LANES) t.lanes[i].tally = times(t.lanes[i].tally, factor);
    return t;
}
#endif

#if INDICES
INLINE int place_of(Total t, int lane) { return place_in(t.lanes[lane].tally); }
#endif

#if MAY_OVERFLOW || MAY_HIT_MARK
// Whether a window with data has a sum that overflows, or that would read as no-data.
INLINE bool has_failed(const Args args, Total t, int cells, Packet results) {
    bool failed = false;
    EACH(i, LANES) {
        const int taken = SKIPS ? CELLS_IN(t.lanes[i]) : cells;
#if MAY_OVERFLOW
        failed |= overflows(t.lanes[i].tally, taken);
#endif
        failed |= MAY_HIT_MARK && taken >= MIN_COUNT && is_mark(args, (result)get_wide(results, i, RESULT_SIZE));
    }
    return failed;
}
#endif
