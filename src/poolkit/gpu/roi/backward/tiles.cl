// What the backward passes share. A group owns a tile of the gradient for some channels, so no float is ever added
// atomically. It lists the boxes that may reach its tile.
//
// Where tiles are too few or too busy, SHARES groups take turns at the boxes. Each writes its own float32 copy of the
// gradient to the workspace, and shares.cl adds those in order.

// The gradient is dense, so its strides follow from its sizes.
#define DST_W (CHANNELS_LAST ? (offset)MAP_CHANNELS * SIZE : SIZE)
#define DST_H (WIDTH * DST_W)
#define DST_D (HEIGHT * DST_H)
#define DST_C (CHANNELS_LAST ? SIZE : DEPTH * DST_D)
#define DST_N (DEPTH * DST_D * (CHANNELS_LAST ? 1 : MAP_CHANNELS))

typedef struct { int share, image, block; Point corner; } Tile;

// Neighbouring groups write neighbouring memory.
INLINE Tile own_tile(const Args args) {
    count rest = GROUP_ID;
    Tile tile;
    if (CHANNELS_LAST) tile.block = TAKE(&rest, BLOCKS);
    tile.corner.w = TAKE(&rest, TILES_ACROSS) * TILE_W;
    tile.corner.h = TAKE(&rest, TILES_DOWN) * TILE_H;
    tile.corner.d = RANK == 3 ? take(&rest, DEPTH) : 0;
    if (!CHANNELS_LAST) tile.block = TAKE(&rest, BLOCKS);
    tile.share = TAKE(&rest, SHARES);
    tile.image = (int)rest;
    return tile;
}

INLINE Span overlap(Span a, int first, int taps) {
    const int start = max(a.first, first);
    return span_of(start, max(min(a.first + a.taps, first + taps), start));
}

// Along one of a box's axes, the range that holds every position that touches the tile. Positions are as coarse as
// the largest number that went into them, which is the `reach`.
typedef struct { float low, high, reach; } Shadow;

INLINE float reach_of(Side side, int bins) { return fabs(side.start) + fabs(side.length) * bins; }

INLINE Shadow upright_shadow(Side side, int bins, int first, int cells) {
    const Shadow shadow = {(float)(first - ALIGNS), (float)(first + cells), reach_of(side, bins)};
    return shadow;
}

#if ROTATED

INLINE Shadow turned_shadow(const Args args, Box box, Tile tile, float down, float across) {
    const float y = tile.corner.h + 0.5f * (TILE_H - 1) - box.y;
    const float x = tile.corner.w + 0.5f * (TILE_W - 1) - box.x;
    const float middle = y * down + x * across;
    const float radius = 0.5f * ((TILE_H + 1) * fabs(down) + (TILE_W + 1) * fabs(across));
    const float sides = reach_of(box.rows, BIN_ROWS) + reach_of(box.columns, BIN_COLUMNS);
    const Shadow shadow = {middle - radius, middle + radius, fabs(box.y) + fabs(box.x) + sides};
    return shadow;
}

#define ROW_SHADOW(box, tile) turned_shadow(args, box, tile, (box).cosine, (box).sine)
#define COLUMN_SHADOW(box, tile) turned_shadow(args, box, tile, -(box).sine, (box).cosine)
#else
#define ROW_SHADOW(box, tile) upright_shadow((box).rows, BIN_ROWS, (tile).corner.h, TILE_H)
#define COLUMN_SHADOW(box, tile) upright_shadow((box).columns, BIN_COLUMNS, (tile).corner.w, TILE_W)
#endif

// Which of so many steps of `length` from `start` may meet a shadow.
INLINE Span steps_in(Shadow shadow, float start, float length, int steps) {
    const float slack = 0.001f + shadow.reach * 2e-6f;
    const float per_step = rough_quotient(1.0f, fabs(length) < 1e-20f ? 1e-20f : length);
    const float a = (shadow.low - slack - start) * per_step;
    const float b = (shadow.high + slack - start) * per_step;
    return span_of((int)fmin(fmax(fmin(a, b), 0.0f), (float)steps), (int)fmin(fmax(fmax(a, b) + 1.0f, 0.0f), (float)steps));
}

#if ALIGNS

// The samples of some bins that may meet a shadow, counted from the first of those bins.
INLINE Span samples_in(Shadow shadow, Side side, Span bins) {
    const int samples = SAMPLES(side);
    if (samples <= 2) return span_of(0, bins.taps * samples);
    return steps_in(shadow, side.start + bins.first * side.length, side.length / samples, bins.taps * samples);
}

#endif

// A box, with those of its bins that may reach the tile.
typedef struct {
    int index;
    Span rows, columns;
#if RANK == 3
    Span slices;
#endif
#if ALIGNS || BY_POSITION
    Box box;
#endif
} Entry;

// The entries are in no order. `found` counts all the boxes, even if only WORK_GROUP of them fit.
typedef struct {
    Entry entries[WORK_GROUP];
    int found, turns_from_first, last_turn;
} List;

// Whether a side is clearly away from some cells. This spares most boxes the divisions that their bins need.
INLINE bool is_far(const Args args, float a, float b, int first, int cells) {
    const float low = scaled(args, fmin(a, b)), high = scaled(args, fmax(a, b));
    const float slack = 4.0f + (fabs(low) + fabs(high)) * 1e-5f;
    return high + slack < (float)first || low - slack > (float)(first + cells);
}

INLINE int box_at(const Args args, Tile tile, int turn) { return turn * SHARES + tile.share; }

// This adds a box to the list if it may reach the tile, and says whether it does.
INLINE bool enlist(OPERANDS, Tile tile, int turn, LOCAL List* list) {
    Entry entry;
    entry.index = box_at(args, tile, turn);
    const Row row = read_row(args, ARRAY(ROIS), entry.index);
    if (!row.valid || row.image != tile.image) return false;
    if (!ROTATED && is_far(args, row.numbers[0], row.numbers[RANK], tile.corner.w, TILE_W)) return false;
    if (!ROTATED && is_far(args, row.numbers[1], row.numbers[RANK + 1], tile.corner.h, TILE_H)) return false;
    const Box box = box_of(args, row);
    entry.rows = steps_in(ROW_SHADOW(box, tile), box.rows.start, box.rows.length, BIN_ROWS);
    entry.columns = steps_in(COLUMN_SHADOW(box, tile), box.columns.start, box.columns.length, BIN_COLUMNS);
    if (!entry.rows.taps || !entry.columns.taps) return false;
#if RANK == 3
    entry.slices = steps_in(upright_shadow(box.slices, BIN_SLICES, tile.corner.d, 1), box.slices.start, box.slices.length, BIN_SLICES);
    if (!entry.slices.taps) return false;
#endif
#if ALIGNS || BY_POSITION
    entry.box = box;
#endif
    const int slot = atomic_add(&list->found, 1);
    if (slot < WORK_GROUP) list->entries[slot] = entry;
    return true;
}

// The turns from the first to the last box that reaches the tile, and how many of them to list at once.
typedef struct { int first, stop, at_once; bool is_crowded; } Turns;

// This lists all the share's boxes that reach the tile. If they are too many, the tile is crowded.
INLINE Turns find_boxes(OPERANDS, Tile tile, LOCAL List* list) {
    GLOBAL const int* span = (GLOBAL const int*)ARRAY(WORKSPACE) + 2 * tile.image;
    const int skipped = HAS_SPANS ? BOXES - span[0] : 0;
    const int turns = HAS_SPANS ? span[1] : (BOXES - tile.share + SHARES - 1) / SHARES;
    if (LOCAL_ID == 0) list->found = list->turns_from_first = list->last_turn = 0;
    BARRIER();
    int first = turns, last = -1;
    for (int start = skipped + LOCAL_ID; start < turns; start += 4 * WORK_GROUP) {
        uint on_image = 0;
        EACH(k, 4) {
            bool exact;
            const int index = box_at(args, tile, min(start + k * WORK_GROUP, turns - 1));
            on_image |= (uint)(box_number(args, ARRAY(ROIS), index, 0, &exact) == (float)tile.image) << k;
        }
        ROLLED for (int turn = start; on_image && turn < turns; turn += WORK_GROUP, on_image >>= 1) {
            if ((on_image & 1) && enlist(WITH_OPERANDS, tile, turn, list)) first = min(first, turn), last = turn;
        }
    }
    if (last >= 0) {
        atomic_max(&list->turns_from_first, turns - first);
        atomic_max(&list->last_turn, last);
    }
    BARRIER();
    const bool is_crowded = list->found > WORK_GROUP;
    const Turns busy = {turns - list->turns_from_first, list->found ? list->last_turn + 1 : 0, is_crowded ? WORK_GROUP : turns, is_crowded};
    return busy;
}

// The boxes that are listed for the turns from `first`. A crowded tile lists them now, and any other has done so.
INLINE int listed_from(OPERANDS, Tile tile, Turns turns, int first, LOCAL List* list) {
    BARRIER();
    if (turns.is_crowded && LOCAL_ID == 0) list->found = 0;
    BARRIER();
    if (turns.is_crowded && first + LOCAL_ID < turns.stop) enlist(WITH_OPERANDS, tile, first + LOCAL_ID, list);
    BARRIER();
    return list->found;
}

// `at` is in the gradient's bytes.
INLINE void store_total(OPERANDS, Tile tile, offset at, float total) {
    if (SHARES > 1) ((GLOBAL float*)ARRAY(WORKSPACE))[(tile.share * (IMAGES * DST_N) + at) / SIZE] = total;
    else store_global(ARRAY(DST) + at, SIZE, packet_of(from_float(total)));
}
