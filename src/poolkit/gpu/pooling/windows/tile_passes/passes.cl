// A tile, one axis at a time. A group copies the source of its tile to local memory, takes it through a pass
// for each axis that has windows, and copies the result out. Pass i reads stage i and writes stage i + 1.
// The stages take turns in two halves of the memory, and all but the first and the last hold totals.
//
// In a pass, a work-item takes a run of neighbouring windows. The text that follows this one says what it does.

#define IS_FINAL(pass) ((pass) == PASSES - 1)
#define HAS_PASS(axis) (AXIS_0 == axis || AXIS_1 == axis || AXIS_2 == axis)
#define OF_PASS(name) (pass == 0 ? name##_0 : pass == 1 ? name##_1 : name##_2)
// The geometry along the axis of `pass`, for the macros of axes.cl.
#define ALONG(what) (OF_PASS(AXIS) == SLICE_AXIS ? SLICE_##what : OF_PASS(AXIS) == ROW_AXIS ? ROW_##what : COLUMN_##what)

typedef struct {
    Tile tile;
    Place source_first, source_extent;
    Staged src, dst, indices;
} Work;

// One line of a stage, along the axis of a pass.
typedef struct { LOCAL uchar* start; int step; } Line;

INLINE Total read_total(const Args args, int pass, Line line, int i, int at) {
    if (pass == 0) return lift(args, load_local(line.start + i * line.step, CELL_BYTES), at);
    Kept kept;
    kept.packets[0] = load_local(line.start + i * line.step, KEPT_BYTES);
    return restored(args, kept);
}

INLINE void keep_total(Line line, int i, Total total) { store_local(line.start + i * line.step, KEPT_BYTES, kept_of(total).packets[0]); }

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
    if (HAS_PASS(SLICE_AXIS)) first.x[SLICE_AXIS] = clamp_int(wanted.d, 0, ROOM_1);
    if (HAS_PASS(ROW_AXIS)) first.x[ROW_AXIS] = clamp_int(wanted.h, 0, ROOM_2);
    if (HAS_PASS(COLUMN_AXIS)) first.x[COLUMN_AXIS] = clamp_int(wanted.w, 0, ROOM_3);
    STAGE(src, SRC, ARRAY(SRC), tile, first);
    stage_in(memory, ARRAY(SRC), SRC_LOW, SRC_HIGH, src);
    STAGE(dst, DST, ARRAY(DST), tile, tile.first);
#if INDICES
    STAGE(indices, IDX, ARRAY(IDX), tile, tile.first);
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
            do_run(PREPARED(channel_of(args, plus(tile.first, place))), memory, work, pass, place, run);
        }
    }
    BARRIER();
    stage_out(ARRAY(DST), stage_at(args, memory, PASSES), RESULT_SIZE, dst, tile.repeated);
#if INDICES
    stage_out(ARRAY(IDX), stage_at(args, memory, PASSES) + INDICES_AT, INDICES, indices, tile.repeated);
#endif
}
