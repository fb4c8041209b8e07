// Moves between windows and the cells that their indices name. A group owns a tile of cells, and visits all the
// windows that reach it; a work-item takes a RUN of them. So the cells leave in whole pieces, each written once.
//
// Where windows overlap, a first round has every cell's windows agree on a key, the highest of theirs, and a
// second round uses it. The text that follows this one says what a key is and what the rounds do.

#define NO_SLOT (-1)

typedef struct {
    int slot;       // The cell's bytes from the start of local memory, if it is in the tile.
    uint value;
    uint order;     // Of the window, among those of its plane.
    offset window;  // Where its value is.
} Move;

typedef struct {
    Tile tile;
    Place first;  // Of the windows.
    Staged cells;
} Work;

// The cell that an index names. It is far outside the plane if there is none.
INLINE Point named_cell(const Args args, Tile tile, Place window, Packet stored) {
    const u64 index = INDICES == 8 ? (u64)stored.w[1] << 32 | stored.w[0] : stored.w[0];
    const Point nowhere = point_of(0, 0, -0x40000000);
    if (WINDOW_INDICES) {
        const Point corner = corner_of(args, point_in(window));
        const Point tap = point_numbered((uint)index, ROW_KERNEL, COLUMN_KERNEL);
        const Point cell = point_of(corner.d + tap.d * SLICE_DILATION, corner.h + tap.h * ROW_DILATION, corner.w + tap.w * COLUMN_DILATION);
        return CHECKS && index >= (u64)SLICE_KERNEL * ROW_KERNEL * COLUMN_KERNEL ? nowhere : cell;
    }
    const u64 in_plane = index - ((u64)image_of(args, tile, window) * INDEX_ITEM + (u64)channel_of(args, window) * INDEX_CHANNEL);
    count rest = (count)in_plane;
    const bool is_none = in_plane >= (u64)SLICE_SIZE * ROW_SIZE * COLUMN_SIZE * INDEX_PIXEL || take(&rest, INDEX_PIXEL);
    Point cell;
    cell.w = RANK > 1 ? TAKE(&rest, COLUMN_SIZE) : (int)rest;
    cell.h = RANK > 2 ? TAKE(&rest, ROW_SIZE) : RANK > 1 ? (int)rest : 0;
    cell.d = RANK > 2 ? (int)rest : 0;
    return CHECKS && is_none ? nowhere : cell;
}

#define HOLDS(axis, o, i) ((uint)(i) - (uint)START(axis, o) < (uint)axis##_KERNEL && (uint)(i) < (uint)axis##_SIZE)

// Returns whether each index lies in its own window.
INLINE bool load_run(const Args args, GLOBAL const uchar* values, GLOBAL const uchar* indices, Work work, int item, Move* moves) {
    const Shape runs = SHAPE(RUNS);
    const Place extent = PER_AXIS(WINDOWS);
    const Strides value_stride = PER_AXIS(VALUES_STRIDE), index_stride = PER_AXIS(IDX_STRIDE);
    // Windows that are not NEIGHBOURS are dealt out in turn, so that neighbouring work-items read neighbouring ones.
    Place place = unravel(min(item, runs.places - 1), runs, true);
    place.x[RUN_AXIS] *= NEIGHBOURS ? RUN : 1;
    const int step = NEIGHBOURS ? 1 : runs.extent.x[RUN_AXIS], last = extent.x[RUN_AXIS] - 1 - place.x[RUN_AXIS];
    const int left = item < runs.places ? last + 1 : 0;
    const Place first = plus(work.first, place);
    const offset value_at = OFFSET_IN(VALUES, work.tile, first, value_stride), index_at = OFFSET_IN(IDX, work.tile, first, index_stride);

    // A run that is too long repeats its last window, so that no load waits for a branch.
    Packet stored[RUN];
    EACH(r, RUN) {
        const int along = min(r * step, last);
        moves[r].window = value_at + along * value_stride.x[RUN_AXIS];
        moves[r].value = FETCHES ? 0 : load_global(values + moves[r].window, SIZE).w[0];
        stored[r] = load_global(indices + (index_at + along * index_stride.x[RUN_AXIS]), INDICES);
    }
    bool is_regular = true;
    EACH(r, RUN) {
        Place window = first, within = place;
        window.x[RUN_AXIS] += r * step, within.x[RUN_AXIS] += r * step;
        const Point o = point_in(window), cell = named_cell(args, work.tile, window, stored[r]);
        const bool is_own = !CHECKS || (HOLDS(SLICE, o.d, cell.d) && HOLDS(ROW, o.h, cell.h) && HOLDS(COLUMN, o.w, cell.w));
        const Point corner = point_in(work.tile.first);
        const Place target = {{within.x[PLANE_AXIS], cell.d - corner.d, cell.h - corner.h, cell.w - corner.w, within.x[CHANNEL_AXIS]}};
        bool in_tile = r * step < left && is_own;
        EACH(a, AXES) if (a > COLUMN_AXIS - RANK && a <= COLUMN_AXIS) in_tile &= (uint)target.x[a] < (uint)work.tile.extent.x[a];
        moves[r].slot = pinned(in_tile ? work.cells.phase + local_offset(target, work.cells.pitch) : NO_SLOT);
        if (FETCHES) moves[r].value = load_global(values + (work.cells.start + (in_tile ? global_offset(target, work.cells.stride) : 0)), SIZE).w[0];
        moves[r].order = (within.x[SLICE_AXIS] * WINDOWS_2 + within.x[ROW_AXIS]) * WINDOWS_3 + within.x[COLUMN_AXIS];
        is_regular &= is_own || r * step >= left;
    }
    return is_regular;
}

// Local memory holds WORD_LAYERS of a word for each cell, the keys first, and then perhaps the cells themselves.
INLINE LOCAL uint* word_of(const Args args, LOCAL uchar* memory, int layer, int slot) { return (LOCAL uint*)(memory + (layer * CAPACITY + slot) * (4 / SIZE)); }
INLINE LOCAL uchar* cell_of(const Args args, LOCAL uchar* memory, int slot) { return (LOCAL uchar*)word_of(args, memory, WORD_LAYERS, 0) + slot; }

INLINE void offer_keys(const Args args, LOCAL uchar* memory, const Move* moves);
INLINE void settle(const Args args, LOCAL uchar* memory, GLOBAL uchar* values, const Move* moves, const uint* keys);
// The cells of the piece at `slot`.
INLINE Packet result_at(const Args args, LOCAL uchar* memory, int slot);

// All the keys are loaded first, since no load can pass an atomic.
INLINE void settle_run(const Args args, LOCAL uchar* memory, GLOBAL uchar* values, const Move* moves) {
    uint keys[RUN];
    EACH(r, RUN) keys[r] = WORD_LAYERS ? *word_of(args, memory, 0, max(moves[r].slot, 0)) : 0;
    settle(args, memory, values, moves, keys);
}

#define WORD_PIECES (WORD_LAYERS * CAPACITY * (4 / SIZE) / 16)
#define ALL_PIECES (WORD_PIECES + HOLDS_CELLS * CAPACITY / 16)

KERNEL(NAME) {
    SHARED_PIECES(pieces, LOCAL_BYTES);
    LOCAL uchar* memory = pinned_local((LOCAL uchar*)pieces);
    const Tile tile = own_tile(args);
    const Point wanted = first_covering(args, point_in(tile.first));
    const Place first = {{tile.first.x[PLANE_AXIS], min(wanted.d, SLICE_OUT - WINDOWS_1), min(wanted.h, ROW_OUT - WINDOWS_2),
                          min(wanted.w, COLUMN_OUT - WINDOWS_3), tile.first.x[CHANNEL_AXIS]}};
    STAGE(cells, CELLS, ARRAY(CELLS), tile, tile.first);
    const Work work = {tile, first, cells};

    // With ONE_RUN for each work-item, the moves stay in registers for both rounds.
    Move moves[RUN];
    bool is_regular = true;
    if (ONE_RUN) is_regular = load_run(args, FETCHES ? ARRAY(CELLS) : ARRAY(VALUES), ARRAY(IDX), work, LOCAL_ID, moves);
    EACH(round, (LOCAL_BYTES / 16 + WORK_GROUP - 1) / WORK_GROUP) {
        const int i = round * WORK_GROUP + LOCAL_ID;
        if (i < ALL_PIECES) store_local(memory + 16 * i, 16, packet_of(i < WORD_PIECES ? 0 : EVERY(FILL)));
    }
    EACH(round, 2) {
        if (round == 0 && !WORD_LAYERS) continue;
        if (WORD_LAYERS || HOLDS_CELLS) BARRIER();
        ROLLED for (int first_item = 0; first_item < (ONE_RUN ? 1 : RUNS_PLACES); first_item += WORK_GROUP) {
            if (!ONE_RUN) is_regular &= load_run(args, FETCHES ? ARRAY(CELLS) : ARRAY(VALUES), ARRAY(IDX), work, first_item + LOCAL_ID, moves);
            if (round == 0) offer_keys(args, memory, moves);
            else settle_run(args, memory, ARRAY(VALUES), moves);
        }
    }
    if (!is_regular) RAISE(IRREGULAR);
    if (FETCHES || !(WORD_LAYERS || HOLDS_CELLS)) return;
    BARRIER();
    EACH_PIECE(i, cells) {
        const Piece p = piece_of(cells, i, tile.repeated);
        if (p.first < p.stop) store_piece(ARRAY(CELLS), p, CELLS_PIECE, SIZE, result_at(args, memory, p.near));
    }
}
