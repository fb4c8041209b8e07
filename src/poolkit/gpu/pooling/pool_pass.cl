// The passes of pooling. A RUN of windows is reduced in registers; with a RUN of 0, a loop reduces one window.
// The places of cells, for indices, count from the corner of the tile's source.

INLINE Point source_of(const Args args, Point first) { return corner_of(args, first); }

// Where the cells of one line are, and their places.
typedef struct { Line line; int first, at, at_step; } Cells;

// Cell i of the axis, which with `at_edge` may lie outside the input.
INLINE Total tap(const Args args, int pass, Cells cells, int i, bool at_edge) {
    const bool is_outside = at_edge && (uint)i >= (uint)ALONG_SIZE;
    if (is_outside && (!BORDER || i >= ALONG_COUNT_TO)) return identity();
    if (is_outside && BORDER == ZEROS) return lift(packet_of(EVERY(ZERO_IN & MASK)), 0);
    const int number = (at_edge ? bordered(i, ALONG_SIZE) : i) - cells.first;
    return read_total(pass, cells.line, number, cells.at + number * cells.at_step);
}

// Output `o` of the tile, along the line through `place`.
INLINE void write_total(const Args args, LOCAL uchar* memory, Work work, int pass, Place place, int o, Total total) {
    const int axis = OF_PASS(AXIS);
    const Line line = line_of(args, memory, work, pass + 1, place, axis);
    if (pass + 1 < PASSES) {
        keep_total(line, o, total);
        return;
    }
    place.x[axis] = o;
    const Place output = plus(work.tile.first, place);
    const Point window = point_in(output);
    const int cells = FLOAT || IDEMPOTENT ? SLICE_KERNEL * ROW_KERNEL * COLUMN_KERNEL : cells_of(args, window);
    store_local(line.start + o * line.step, CELL_BYTES, finish(args, total, cells, divisor_of(args, window)));
#if INDICES
    LOCAL uchar* to = stage_at(args, memory, PASSES) + INDICES_AT + work.indices.phase + local_offset(place, work.indices.pitch);
    const Point corner = corner_of(args, window), origin = point_in(work.source_first);
    const int at = place_at(args, point_of(corner.d - origin.d, corner.h - origin.h, corner.w - origin.w));
    EACH(lane, LANES) {
        const i64 index = index_of(args, image_of(args, work.tile, output), channel_of(args, output) + lane, window, place_of(total, lane) - at);
        store_local(to + lane * INDICES, INDICES, packet_of_indices(&index, 1));
    }
#endif
}

INLINE void do_run(const Args args, LOCAL uchar* memory, Work work, int pass, Place place, int run) {
    const int axis = OF_PASS(AXIS), windows = OF_PASS(RUN), first = work.tile.first.x[axis];
    const Place at_steps = {{0, INDICES ? EXTENT(ROW) * EXTENT(COLUMN) : 0, EXTENT(COLUMN), 1, 0}};
    const Cells cells = {line_of(args, memory, work, pass, place, axis), work.source_first.x[axis], local_offset(place, at_steps), at_steps.x[axis]};
    if (!windows) {
        const Span span = CELLS(ALONG, first + run);
        Total total = identity();
        UNROLL_8 for (int t = 0; t < span.taps; t++) total = combine(total, tap(args, pass, cells, span.first + t * ALONG_DILATION, BORDER));
        write_total(args, memory, work, pass, place, run, total);
        return;
    }
    // The last run steps back, and writes some of its neighbour's totals again. So a run lies within the output, and
    // only its first and last few cells can be outside the input.
    const int o = min(run * windows, work.tile.extent.x[axis] - windows);
    const int span = (windows - 1) * ALONG_STRIDE + EXTENT(ALONG), start = START(ALONG, first + o);
    Total line[LONGEST_LINE], totals[LONGEST_LINE];
    EACH(j, span) line[j] = tap(args, pass, cells, start + j, j < ALONG_BEFORE || j >= span - ALONG(OVERHANG));
    reduce_line(line, totals, windows, ALONG_KERNEL, ALONG_STRIDE, ALONG_DILATION);
    EACH(r, windows) write_total(args, memory, work, pass, place, o + r, totals[r]);
}
