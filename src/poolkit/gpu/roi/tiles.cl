// What the backward passes share. A group owns a tile of the gradient for some channels, so no float is ever added
// atomically. It lists the bins that may reach its tile, in the order of the boxes, and numbers their units of work.
//
// Where tiles are too few or too busy, SHARES groups take turns at the boxes. Each writes its own float32 copy of the
// gradient, and roi/shares.cl adds those in order.

typedef struct { int share, image, block, plane; Point corner; } Tile;

// A position-sensitive tile is in the planes of one bin.
INLINE Tile own_tile(const Args args) {
    count rest = GROUP_ID;
    Tile tile;
    tile.plane = take(&rest, PLANES_EACH);
    tile.corner.w = take(&rest, TILES_ACROSS) * TILE_W, tile.corner.h = take(&rest, TILES_DOWN) * TILE_H;
    tile.corner.d = RANK == 3 ? take(&rest, DEPTH) : 0;
    tile.block = take(&rest, BLOCKS), tile.image = take(&rest, IMAGES), tile.share = (int)rest;
    return tile;
}

// Which of so many steps of `length` from `start` may meet the range from `low` to `high`. Positions are as coarse as
// the largest number, `reach`, that went into them.
INLINE Span steps_within(float start, float length, int steps, float low, float high, float reach) {
    const float slack = 0.001f + reach * 2e-6f, per_step = rough_quotient(1.0f, fabs(length) < 1e-20f ? 1e-20f : length);
    const float a = (low - slack - start) * per_step, b = (high + slack - start) * per_step;
    return span_of((int)fmin(fmax(fmin(a, b), 0.0f), (float)steps), (int)fmin(fmax(fmax(a, b) + 1.0f, 0.0f), (float)steps));
}

INLINE float reach_of(Side side, int bins) { return fabs(side.start) + fabs(side.length) * bins; }

// The bins that may touch so many cells from `first`.
INLINE Span bins_near(Side side, int bins, int first, int cells) {
    return steps_within(side.start, side.length, bins, (float)(first - ALIGNS), (float)(first + cells), reach_of(side, bins));
}

INLINE Span overlap(Span a, int first, int taps) {
    const int start = max(a.first, first);
    return span_of(start, max(min(a.first + a.taps, first + taps), start));
}

#if ROTATED

// Along one of a box's axes, the range that holds every sample that touches the tile.
typedef struct { float low, high, reach; } Shadow;

INLINE Shadow shadow_of(const Args args, Box box, Tile tile, float down, float across) {
    const float y = tile.corner.h + 0.5f * (TILE_H - 1) - box.y, x = tile.corner.w + 0.5f * (TILE_W - 1) - box.x;
    const float middle = y * down + x * across, radius = 0.5f * ((TILE_H + 1) * fabs(down) + (TILE_W + 1) * fabs(across));
    const float sides = reach_of(box.rows, BIN_ROWS) + reach_of(box.columns, BIN_COLUMNS);
    const Shadow shadow = {middle - radius, middle + radius, fabs(box.y) + fabs(box.x) + sides};
    return shadow;
}

#define ROW_SHADOW(box, tile) shadow_of(args, box, tile, (box).cosine, (box).sine)
#define COLUMN_SHADOW(box, tile) shadow_of(args, box, tile, -(box).sine, (box).cosine)

INLINE Span in_shadow(Shadow shadow, float start, float length, int steps) {
    return steps_within(start, length, steps, shadow.low, shadow.high, shadow.reach);
}

#endif

typedef struct {
    Span rows, columns;
#if RANK == 3
    Span slices;
#endif
#if KEEPS_BOXES
    Box box;
#endif
} Bins;

// A unit has up to UNIT_ROWS x UNIT_COLUMNS bins, or a PARTS-th of one.
INLINE int units_down(Bins bins) { return (bins.rows.taps + UNIT_ROWS - 1) / UNIT_ROWS; }
INLINE int units_across(Bins bins) { return (bins.columns.taps + UNIT_COLUMNS - 1) / UNIT_COLUMNS; }

INLINE int box_at(const Args args, Tile tile, int turn) { return turn * SHARES + tile.share; }

// Finds the bins of one box that may reach the tile, and returns their units.
INLINE uint units_of(const Args args, GLOBAL const uchar* rois, Tile tile, int turn, Bins* bins) {
    const Row row = read_row(args, rois, box_at(args, tile, turn));
    if (!row.valid || row.image != tile.image) return 0;
    const Box box = box_of(args, row);
#if ROTATED
    bins->rows = in_shadow(ROW_SHADOW(box, tile), box.rows.start, box.rows.length, BIN_ROWS);
    bins->columns = in_shadow(COLUMN_SHADOW(box, tile), box.columns.start, box.columns.length, BIN_COLUMNS);
#else
    bins->rows = bins_near(box.rows, BIN_ROWS, tile.corner.h, TILE_H);
    bins->columns = bins_near(box.columns, BIN_COLUMNS, tile.corner.w, TILE_W);
#endif
    if (BY_POSITION) {
        bins->rows = overlap(bins->rows, tile.plane / BIN_COLUMNS, 1);
        bins->columns = overlap(bins->columns, tile.plane % BIN_COLUMNS, 1);
    }
#if KEEPS_BOXES
    bins->box = box;
#endif
    uint units = units_down(*bins) * units_across(*bins) * PARTS;
#if RANK == 3
    bins->slices = bins_near(box.slices, BIN_SLICES, tile.corner.d, 1);
    units *= bins->slices.taps;
#endif
    return units;
}

#define SEGMENT (WORK_GROUP < 16 ? WORK_GROUP : 16)

// WORK_GROUP boxes, with the number of units up to the end of each.
typedef struct {
    Bins bins[WORK_GROUP];
    uint ends[WORK_GROUP], segments[WORK_GROUP / SEGMENT];
    int first, last;
} List;

// The share's turns from the first to the last box that reaches the tile. This pass has no barrier in its loop, and
// boxes mostly come image by image, so it spares the listing most of them.
INLINE Span busy_turns(const Args args, GLOBAL const uchar* rois, Tile tile, LOCAL List* list) {
    const int turns = (BOXES - tile.share + SHARES - 1) / SHARES;
    if (LOCAL_ID == 0) list->first = 0, list->last = 0;
    BARRIER();
    int first = turns, stop = 0;
    for (int start = LOCAL_ID; start < turns; start += 4 * WORK_GROUP) {
        uint on_image = 0;
        EACH(k, 4) {
            bool exact;
            const int index = box_at(args, tile, min(start + k * WORK_GROUP, turns - 1));
            on_image |= (uint)(box_number(args, rois, index, 0, &exact) == (float)tile.image) << k;
        }
        ROLLED for (int turn = start; on_image && turn < turns; turn += WORK_GROUP, on_image >>= 1) {
            Bins bins;
            if ((on_image & 1) && units_of(args, rois, tile, turn, &bins)) first = min(first, turn), stop = turn + 1;
        }
    }
    if (stop) atomic_max(&list->first, turns - first), atomic_max(&list->last, stop);
    BARRIER();
    return span_of(list->last ? turns - list->first : 0, list->last);
}

// List the boxes of the turns from `first` up to `stop`, as many as fit, and return their units.
// A barrier must follow the last use of the previous list.
INLINE uint list_boxes(const Args args, GLOBAL const uchar* rois, Tile tile, int first, int stop, LOCAL List* list) {
    Bins bins;
    const uint units = first + LOCAL_ID < stop ? units_of(args, rois, tile, first + LOCAL_ID, &bins) : 0;
    if (units) list->bins[LOCAL_ID] = bins;
    list->ends[LOCAL_ID] = units;
    BARRIER();
    uint end = 0;
    EACH(k, SEGMENT) end += k <= LOCAL_ID % SEGMENT ? list->ends[LOCAL_ID / SEGMENT * SEGMENT + k] : 0;
    if (LOCAL_ID % SEGMENT == SEGMENT - 1) list->segments[LOCAL_ID / SEGMENT] = end;
    BARRIER();
    EACH(k, WORK_GROUP / SEGMENT) end += k < LOCAL_ID / SEGMENT ? list->segments[k] : 0;
    list->ends[LOCAL_ID] = end;
    BARRIER();
    return list->ends[WORK_GROUP - 1];
}

typedef struct { int slot, slice, part; Span rows, columns; } Unit;

INLINE Unit unit_at(LOCAL const List* list, uint number) {
    Unit unit;
    unit.slot = 0;
    UNROLL for (int step = WORK_GROUP / 2; step; step /= 2) unit.slot += list->ends[unit.slot + step - 1] <= number ? step : 0;
    const Bins bins = list->bins[unit.slot];
    count rest = number - (unit.slot ? list->ends[unit.slot - 1] : 0);
    unit.part = take(&rest, PARTS);
    const int across = UNIT_COLUMNS < BIN_COLUMNS ? take(&rest, units_across(bins)) : 0;
    unit.columns = overlap(bins.columns, bins.columns.first + across * UNIT_COLUMNS, UNIT_COLUMNS);
#if RANK == 3
    unit.slice = bins.slices.first + take(&rest, bins.slices.taps);
#else
    unit.slice = 0;
#endif
    unit.rows = overlap(bins.rows, bins.rows.first + (int)rest * UNIT_ROWS, UNIT_ROWS);
    return unit;
}

// `at` is in the gradient's bytes. With shares, `to` is the workspace.
INLINE void store_total(const Args args, GLOBAL uchar* to, Tile tile, offset at, float total) {
    if (HAS_SHARES) ((GLOBAL float*)to)[(offset)tile.share * ELEMENTS + at / SIZE] = total;
    else store_global(to + at, SIZE, packet_of(from_float(total)));
}
