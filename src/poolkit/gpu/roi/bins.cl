// The arithmetic of one bin, apart from any schedule. The members of a team share its cells or samples.
//
//   reduce_bin(args, map, box, bin, member)   a member's Total
//   combine(a, b)                             that of two members
//   write_bin(args, ...)                      stores the whole team's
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

#define NO_PLACE 0x7FFFFFFF

// An element in steps from real zero, and the reverse for the sum of so many.
INLINE float real_at(const Args args, Packet cell, int lane) {
    return to_float(get(cell, lane, SIZE)) - (FLOAT ? 0.0f : (float)ZERO_IN);
}

INLINE Packet stored(const Args args, const float* totals, int terms) {
    const float share = 1.0f / terms;
    Packet p = packet_of(0);
    EACH(lane, LANES) {
        const float x = TAKES_MAXIMUM ? totals[lane] : totals[lane] * share;
        put(&p, lane, SIZE, !FLOAT ? requantise(args, totals[lane], (float)terms) : TAKES_MAXIMUM && x != x ? NAN_BITS : from_float(x));
    }
    return p;
}

#if ALIGNS

INLINE Point bin_size(const Args args, Box box) { return point_of(SLICE_SAMPLES(box), SAMPLES(box.rows), SAMPLES(box.columns)); }

INLINE int terms_in(const Args args, Box box, Point bin) { return SLICE_SAMPLES(box) * SAMPLES(box.rows) * SAMPLES(box.columns); }

#if TAKES_MAXIMUM  // Of the samples' weighted corners, in a Total of roi/best.cl.

INLINE Total reduce_bin(const Args args, Cells map, Box box, Point bin, Member member) {
    const Point size = bin_size(args, box);
    Total best = before(member.y < size.h && member.x < size.w ? 4 * (member.y * size.w + member.x) : NO_PLACE);
    for (int y = member.y; y < size.h; y += 1 << member.down) for (int x = member.x; x < size.w; x += 1 << member.across) {
        const Spot spot = spot_of(args, box, bin, point_of(0, y, x));
        EACH(corner, 4) {
            const Packet cell = cell_at(args, map, corner_of(spot, corner));
            EACH(lane, LANES) {
                const float term = multiply_rn(real_at(args, cell, lane), weight_of(spot, corner)) + 0.0f;
                consider(&best, lane, spot.inside ? term : 0.0f, 4 * (y * size.w + x) + corner);
            }
        }
    }
    return best;
}

#else

typedef struct { float x[LANES]; } Total;

INLINE void add_spot(const Args args, Cells map, Spot spot, Total* total) {
    Packet cells[CORNERS];
    EACH(corner, CORNERS) cells[corner] = cell_at(args, map, corner_of(spot, corner));
    EACH(lane, LANES) {
        float x = total->x[lane];
        EACH(corner, CORNERS) {
            const float value = real_at(args, cells[corner], lane), weight = weight_of(spot, corner);
            x = FLOAT ? fma(value, weight, x) : x + multiply_rn(value, weight);
        }
        total->x[lane] = spot.inside ? x : total->x[lane];
    }
}

INLINE Total identity(void) {
    Total total;
    EACH(lane, LANES) total.x[lane] = 0.0f;
    return total;
}

INLINE Total combine(Total a, Total b) {
    EACH(lane, LANES) a.x[lane] += b.x[lane];
    return a;
}

INLINE bool line_is_inside(Spot spot) { return spot.slice.inside && spot.row.inside; }

// Integers have the reference's order, and so no teams. At 16 bits each line has a sum of its own.
INLINE Total reduce_bin(const Args args, Cells map, Box box, Point bin, Member member) {
    const Point size = bin_size(args, box);
    const bool by_lines = !FLOAT && SIZE == 2;
    Total total = identity();
    for (int z = 0; z < size.d; z++) for (int y = member.y; y < size.h; y += 1 << member.down) {
        // A huge cuboid would otherwise visit 2^30 samples that are off the map.
        if (RANK == 3 && !line_is_inside(spot_of(args, box, bin, point_of(z, y, 0)))) continue;
        Total line = by_lines ? identity() : total;
        for (int x = member.x; x < size.w; x += 1 << member.across) {
            add_spot(args, map, spot_of(args, box, bin, point_of(z, y, x)), &line);
        }
        total = by_lines ? combine(total, line) : line;
    }
    return total;
}

#endif

#else  // The Total is that of roi/best.cl with INDICES, and else that of a reducer.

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

// One flat loop keeps several loads in flight whatever the bin's shape.
INLINE Total reduce_bin(const Args args, Cells map, Box box, Point bin, Member member) {
    const Span rows = rows_of(args, box, bin), columns = columns_of(args, box, bin);
    const count cells = (count)own_part(rows.taps, member.y, member.down) * own_part(columns.taps, member.x, member.across);
    const int left = columns.first + member.x, right = columns.first + columns.taps;
    Point at = point_of(0, rows.first + member.y, left);
#if INDICES
    Total total = before(cells ? at.h * WIDTH + at.w : NO_PLACE);
#else
    Total total = identity();
#endif
    _Pragma("unroll 4") for (count done = 0; done < cells; done++) {
        const Packet cell = cell_at(args, map, at);
#if INDICES
        EACH(lane, LANES) consider(&total, lane, real_at(args, cell, lane), at.h * WIDTH + at.w);
#else
        total = combine(total, lift(args, cell, 0));
#endif
        at.w += 1 << member.across;
        if (at.w >= right) at.w = left, at.h += 1 << member.down;
    }
    return total;
}

#endif

// An empty bin is real zero, and has the index -1. A marked one is NaN.
// Indices are int32, and laid out as the output is.
INLINE void write_bin(const Args args, GLOBAL uchar* dst, GLOBAL uchar* indices, int index, int c, Box box, Point bin, Total total,
                      bool marked) {
    const offset at = AT_3D(DST, index, c, bin);
    const int terms = terms_in(args, box, bin), divisor = TAKES_MAXIMUM ? 1 : max(terms, 1);
#if ALIGNS || INDICES
    const Packet result = stored(args, total.x, divisor);
#else
    const Packet result = finish(args, total, divisor, divisor);
#endif
    const uint blank = marked ? NAN_BITS : FLOAT ? 0 : ZERO_OUT & MASK;
    store_cell(args, dst + at, terms && !marked ? result : packet_of(EVERY(blank)));
#if INDICES
    const int together = !DST_PACKED ? 1 : LANES < 4 ? LANES : 4;
    EACH(k, LANES / together) {
        Packet found = packet_of(0);
        EACH(i, together) found.w[i] = terms ? total.at[k * together + i] : -1;
        store_global(indices + (at + LANE_AT(DST, k * together)) * (4 / SIZE), 4 * together, found);
    }
#endif
}
