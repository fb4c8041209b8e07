// The walk over one bin, apart from any schedule. The members of a team share its cells or samples.
//
//   reduce_bin(args, map, box, bin, member)   a member's Total, of the reducer that goes before this text
//   write_bin(...)                            stores the whole team's
//   bin_size(args, box)                       about how many cells or samples a bin has along each axis

// Whether a box's bins must be marked as those of a bad box. Of all that do the box, one work-item `reports` it.
INLINE bool is_marked(GLOBAL u64* receipt, Row row, int index, bool reports) {
    if (!row.valid && reports) REPORT(BAD_BOX, index);
    return FLOAT && !row.valid && IS_CHECKED;
}

// In a pyramid, a box has the map of its level, and arguments that describe that map.
INLINE int level_of(const Args args, Row row) {
    const float area = (row.numbers[2] - row.numbers[0]) * (row.numbers[3] - row.numbers[1]);
    return LEVEL_OF(area);
}

INLINE Args at_level(Args args, int level) {
    DESCRIBE_LEVEL(level)
    return args;
}

// Where a work-item finds its cells: in the map, or in a patch of it in local memory.
typedef struct {
    GLOBAL const uchar* map;
    LOCAL const uchar* patch;
    int top, left, width;
    bool is_local;
} Cells;

INLINE Cells in_map(GLOBAL const uchar* map) {
    const Cells cells = {map, 0, 0, 0, 0, false};
    return cells;
}

INLINE Cells in_patch(LOCAL const uchar* patch, int top, int left, int width) {
    const Cells cells = {0, patch, top, left, width, true};
    return cells;
}

INLINE Packet cell_at(const Args args, Cells cells, Point at) {
    if (!cells.is_local) return load_cell(args, cells.map + AT_3D(SRC, 0, 0, at));
    return load_local(cells.patch + ((at.h - cells.top) * cells.width + at.w - cells.left) * CELL_BYTES, CELL_BYTES);
}

// A team has 2^down rows of 2^across members.
typedef struct { int y, x, down, across; } Member;

INLINE Member alone(void) {
    const Member member = {0, 0, 0, 0};
    return member;
}

#if ALIGNS || INDICES  // The reducer is that of weighted.cl.

INLINE Total starting_at(int at) {
    Total total = identity();
    EACH(lane, LANES) total.lanes[lane].tally = no_terms_from(at);
    return total;
}

INLINE void add_term(Total* total, int lane, float value, float weight, int at) {
    total->lanes[lane].tally = with_term(total->lanes[lane].tally, value, weight, at);
}

#endif

#if ALIGNS

INLINE Point bin_size(const Args args, Box box) { return point_of(SLICE_SAMPLES(box), SAMPLES(box.rows), SAMPLES(box.columns)); }

INLINE int terms_in(const Args args, Box box, Point bin) { return SLICE_SAMPLES(box) * SAMPLES(box.rows) * SAMPLES(box.columns); }

// The terms of a sample are its weighted corners. Off the map they are zeros, which only a maximum needs.
INLINE Total with_spot(const Args args, Total total, Cells map, Spot spot, int number) {
    Total next = total;
    EACH(corner, CORNERS) {
        const Packet cell = cell_at(args, map, corner_of(spot, corner));
        EACH(lane, LANES) {
            const float value = spot.inside || !TAKES_MAXIMUM ? real_of(args, get(cell, lane, SIZE)) : 0.0f;
            add_term(&next, lane, value, weight_of(spot, corner), CORNERS * number + corner);
        }
    }
    return spot.inside || TAKES_MAXIMUM ? next : total;
}

INLINE bool line_is_inside(Spot spot) { return spot.slice.inside && spot.row.inside; }

// Floats are summed in short runs. Integers have the reference's order, and so no teams; at 16 bits a line is a run.
#define RUN_SPOTS 4
#define HAS_RUNS (ROUNDS && (SAMPLING_RATIO < 0 || SAMPLING_RATIO > 2))
#define RUNS_ARE_LINES (!FLOAT && SIZE == 2 && !TAKES_MAXIMUM)

INLINE Total reduce_bin(const Args args, Cells map, Box box, Point bin, Member member) {
    const Point size = bin_size(args, box);
    Running earlier = nothing_yet();
    Total run = member.y < size.h && member.x < size.w ? starting_at(CORNERS * (member.y * size.w + member.x)) : identity();
    uint spots = 0;
    for (int z = 0; z < size.d; z++) for (int y = member.y; y < size.h; y += 1 << member.down) {
        // A huge cuboid would otherwise visit 2^30 samples that are off the map.
        if (RANK == 3 && !line_is_inside(spot_of(args, box, bin, point_of(z, y, 0)))) continue;
        for (int x = member.x; x < size.w; x += 1 << member.across) {
            run = with_spot(args, run, map, spot_of(args, box, bin, point_of(z, y, x)), y * size.w + x);
            if (HAS_RUNS && ++spots % RUN_SPOTS == 0) accumulate(&earlier, run), run = identity();
        }
        if (RUNS_ARE_LINES) accumulate(&earlier, run), run = identity();
    }
    return HAS_RUNS || RUNS_ARE_LINES ? combine(earlier.total, combine(earlier.lost, run)) : run;
}

#else

INLINE Point bin_size(const Args args, Box box) {
    return point_of(1, (int)fmin(ceil(box.rows.length), (float)HEIGHT), (int)fmin(ceil(box.columns.length), (float)WIDTH));
}

INLINE Span rows_of(const Args args, Box box, Point bin) { return cells_of(box.rows, bin.h, BIN_ROWS, HEIGHT); }
INLINE Span columns_of(const Args args, Box box, Point bin) { return cells_of(box.columns, bin.w, BIN_COLUMNS, WIDTH); }

INLINE int terms_in(const Args args, Box box, Point bin) {
    const int height = rows_of(args, box, bin).taps, width = columns_of(args, box, bin).taps;
    return TAKES_MAXIMUM ? height && width : height * width;
}

// How many of so many cells, taken 2^shift apart, fall to the member at `first`.
INLINE int own_part(int cells, int first, int shift) { return (cells - first + (1 << shift) - 1) >> shift; }

// A float sum goes in runs of so many cells.
#define RUN_CELLS 16

// One flat loop keeps several loads in flight whatever the bin's shape.
INLINE Total reduce_bin(const Args args, Cells map, Box box, Point bin, Member member) {
    const Span rows = rows_of(args, box, bin), columns = columns_of(args, box, bin);
    const int left = columns.first + member.x, right = columns.first + columns.taps;
    count cells = (count)own_part(rows.taps, member.y, member.down) * own_part(columns.taps, member.x, member.across);
    Point at = point_of(0, rows.first + member.y, left);
    Running earlier = nothing_yet();
    do {
        const count length = ROUNDS ? min(cells, (count)RUN_CELLS) : cells;
        Total run = identity();
#if INDICES
        if (cells) run = starting_at(at.h * WIDTH + at.w);
#endif
        _Pragma("unroll 4") for (count done = 0; done < length; done++) {
            const Packet cell = cell_at(args, map, at);
#if INDICES
            EACH(lane, LANES) add_term(&run, lane, real_of(args, get(cell, lane, SIZE)), 1.0f, at.h * WIDTH + at.w);
#else
            run = combine(run, lift(args, cell, 0));
#endif
            at.w += 1 << member.across;
            if (at.w >= right) at.w = left, at.h += 1 << member.down;
        }
        if (!ROUNDS) return run;
        accumulate(&earlier, run);
        cells -= length;
    } while (cells);
    return earlier.total;
}

#endif

// An empty bin is real zero, and has the index -1. A marked one is NaN.
// Indices are int32, and laid out as the output is.
INLINE void write_bin(OPERANDS, int index, int c, Box box, Point bin, Total total, bool marked) {
    const offset at = AT_3D(DST, index, c, bin);
    const int terms = terms_in(args, box, bin), divisor = TAKES_MAXIMUM ? 1 : max(terms, 1);
    const uint blank = marked ? NAN_BITS : FLOAT ? 0 : ZERO_OUT & MASK;
    const Packet results = finish(args, total, divisor, divisor);
    store_cell(args, ARRAY(DST) + at, terms && !marked ? results : packet_of(EVERY(blank)));
#if INDICES
    const int together = !DST_PACKED ? 1 : LANES < 4 ? LANES : 4;
    EACH(k, LANES / together) {
        Packet found = packet_of(0);
        EACH(i, together) found.w[i] = terms ? place_of(total, k * together + i) : -1;
        store_global(ARRAY(IDX) + (at + LANE_AT(DST, k * together)) * (4 / SIZE), 4 * together, found);
    }
#endif
}
