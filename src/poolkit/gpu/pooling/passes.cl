// A tile, one axis at a time. A group copies the source of its tile to local memory, takes it through a pass
// for each axis that has windows, and copies the result out. Pass i reads stage i and writes stage i + 1.
// The stages take turns in two halves of the memory, and all but the first and the last hold totals.
// If a launch has only some of the passes, it READS_TOTALS from the workspace or WRITES_TOTALS there.
//
// In a pass, a work-item takes a run of neighbouring windows. The text that follows this one says what it does.

#define CELL_BYTES (LANES * SIZE)
#define WORKSPACE (INDICES ? ARRAY(3) : ARRAY(2))
#define WRITES_INDICES (INDICES && !WRITES_TOTALS)
#define IS_FINAL(pass) ((pass) == PASSES - 1 && !WRITES_TOTALS)
#define HAS_PASS(axis) (AXIS_0 == axis || AXIS_1 == axis || AXIS_2 == axis)
#define OF_PASS(name) (pass == 0 ? name##_0 : pass == 1 ? name##_1 : name##_2)
// The geometry along the axis of `pass`, for the macros of windows.cl.
#define ALONG(what) (OF_PASS(AXIS) == SLICE_AXIS ? SLICE_##what : OF_PASS(AXIS) == ROW_AXIS ? ROW_##what : COLUMN_##what)
#define ALONG_SIZE ALONG(SIZE)
#define ALONG_OUT ALONG(OUT)
#define ALONG_KERNEL ALONG(KERNEL)
#define ALONG_STRIDE ALONG(STRIDE)
#define ALONG_DILATION ALONG(DILATION)
#define ALONG_BEFORE ALONG(BEFORE)
#define ALONG_UNEVEN ALONG(UNEVEN)
#define ALONG_COUNT_FROM ALONG(COUNT_FROM)
#define ALONG_COUNT_TO ALONG(COUNT_TO)

typedef struct {
    Tile tile;
    Place source_first, source_extent;
    Staged src, dst, indices;
} Work;

// One line of a stage, along the axis of a pass.
typedef struct { LOCAL uchar* start; int step; } Line;

// A plain maximum is kept as a cell, which may take half the room of its total.
typedef union { Total total; Packet packet; } Kept;
#define KEEPS_CELLS (IDEMPOTENT && !INDICES)
#define KEPT_BYTES (KEEPS_CELLS ? CELL_BYTES : (int)sizeof(Total))

INLINE Total read_total(int pass, Line line, int i, int at) {
    if ((pass == 0 && !READS_TOTALS) || KEEPS_CELLS) return lift(load_local(line.start + i * line.step, CELL_BYTES), at);
    Kept kept;
    kept.packet = load_local(line.start + i * line.step, KEPT_BYTES);
    return kept.total;
}

INLINE void keep_total(Line line, int i, Total total) {
    Kept kept;
#if KEEPS_CELLS
    kept.packet = best_cell(total);
#else
    kept.total = total;
#endif
    store_local(line.start + i * line.step, KEPT_BYTES, kept.packet);
}

INLINE LOCAL uchar* stage_at(const Args args, LOCAL uchar* memory, int stage) { return memory + (stage % 2 ? SECOND_HALF : 0); }

INLINE Line line_at(LOCAL uchar* start, Place pitch, Place place, int axis) {
    const Line line = {pinned_local(start + local_offset(place, pitch)), pitch.x[axis]};
    return line;
}

// The line of a stage through `place`.
INLINE Line line_of(const Args args, LOCAL uchar* memory, Work work, int stage, Place place, int axis) {
    const Place first = PER_AXIS(PITCH1), second = PER_AXIS(PITCH2);
    LOCAL uchar* start = stage_at(args, memory, stage);
    if (stage == 0) return line_at(start + work.src.phase, work.src.pitch, place, axis);
    if (stage == PASSES) return line_at(start + work.dst.phase, work.dst.pitch, place, axis);
    return line_at(start, stage == 1 ? first : second, place, axis);
}

// The first source cell of a tile, before it is moved to keep the source box within its tensor.
INLINE Point source_of(const Args args, Point first);
// Run number `run` of the line through `place`, which counts from the corner of its stage.
INLINE void do_run(const Args args, LOCAL uchar* memory, Work work, int pass, Place place, int run);

KERNEL(NAME) {
    SHARED_PIECES(pieces, LOCAL_BYTES);
    LOCAL uchar* memory = (LOCAL uchar*)pieces;
    const Tile tile = own_tile(args);
    const Place extent = PER_AXIS(SOURCE);
    const Point wanted = source_of(args, point_in(tile.first));
    Place first = tile.first;
    if (HAS_PASS(SLICE_AXIS)) first.x[SLICE_AXIS] = clamp_int(wanted.d, 0, SLICE_ROOM);
    if (HAS_PASS(ROW_AXIS)) first.x[ROW_AXIS] = clamp_int(wanted.h, 0, ROW_ROOM);
    if (HAS_PASS(COLUMN_AXIS)) first.x[COLUMN_AXIS] = clamp_int(wanted.w, 0, COLUMN_ROOM);
    GLOBAL uchar *from = READS_TOTALS ? WORKSPACE : ARRAY(0), *to = WRITES_TOTALS ? WORKSPACE : ARRAY(1);
    STAGE(src, SRC, from, tile, first);
    stage_in(memory, from, SRC_LOW, SRC_HIGH, src);
    STAGE(dst, DST, to, tile, tile.first);
#if WRITES_INDICES
    STAGE(indices, IDX, ARRAY(2), tile, tile.first);
#else
    const Staged indices = dst;
#endif
    const Work work = {tile, first, extent, src, dst, indices};
    const Shape shapes[3] = {SHAPE(RUNS0), SHAPE(RUNS1), SHAPE(RUNS2)};

    EACH(pass, PASSES) {
        BARRIER();
        ROLLED for (int item = LOCAL_ID; item < shapes[pass].places; item += WORK_GROUP) {
            Place place = unravel(item, shapes[pass], false);
            const int run = place.x[OF_PASS(AXIS)];
            place.x[OF_PASS(AXIS)] = 0, place.x[CHANNEL_AXIS] *= LANES;
            do_run(args, memory, work, pass, place, run);
        }
    }
    BARRIER();
    stage_out(to, stage_at(args, memory, PASSES), DST_SIZE, dst, tile.repeated);
#if WRITES_INDICES
    stage_out(ARRAY(2), stage_at(args, memory, PASSES) + INDICES_AT, INDICES, indices, tile.repeated);
#endif
}
