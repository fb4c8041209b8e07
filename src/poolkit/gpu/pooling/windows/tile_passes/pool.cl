// The passes of pooling. A RUN of windows is reduced in registers; with a RUN of 0, a loop reduces one window.
// The places of cells, for indices, count from the corner of the tile's source.

INLINE Point source_of(const Args args, Point first) { return corner_of(args, first); }

// Where the cells of one line are, and their places.
typedef struct { Line line; int first, last, at, at_step; } Cells;

// Cell i of the axis, which with `at_edge` may lie outside the input.
INLINE Total tap(const Args args, int pass, Cells cells, int i, bool at_edge) {
    const bool is_outside = at_edge && (uint)i >= (uint)ALONG_SIZE;
    if (is_outside && (!BORDER || i >= ALONG_COUNT_TO)) return identity();
    if (is_outside && BORDER == ZEROS) return zeros(args, OF_PASS(CELLS_IN_TAP));
    int number = (at_edge ? (int)bordered(i, ALONG_SIZE) : i) - cells.first;
    if (ANY_SIZE && OF_PASS(RUN)) number = clamp_int(number, 0, cells.last);
    return read_total(args, pass, cells.line, number, cells.at + number * cells.at_step);
}

// Output `o` of the tile, along the line through `place`. Only the stores wait for `is_own`, which keeps branches out.
INLINE void write_total(const Args args, LOCAL uchar* memory, Work work, int pass, Place place, Line line, int o, Total total, bool is_own) {
    if (!IS_FINAL(pass)) {
        if (is_own) keep_total(line, o, total);
        return;
    }
    place.x[OF_PASS(AXIS)] = o;
    const Place output = plus(work.tile.first, place);
    const Point window = point_in(output);
    const Packet results = finish(args, total, cells_of(args, window), divisor_of(args, window));
    if (is_own) store_local(line.start + o * line.step, RESULT_BYTES, results);
#if INDICES
    LOCAL uchar* to = stage_at(args, memory, PASSES) + INDICES_AT + work.indices.phase + local_offset(place, work.indices.pitch);
    const Point corner = corner_of(args, window), origin = point_in(work.source_first);
    const int at = place_at(args, point_of(corner.d - origin.d, corner.h - origin.h, corner.w - origin.w));
    EACH(lane, LANES) {
        const i64 index = index_of(args, image_of(args, work.tile, output), channel_of(args, output) + lane, window, place_of(total, lane) - at);
        Packet stored = packet_of(0);
        put_wide(&stored, 0, INDICES, (u64)index);
        if (is_own) store_local(to + lane * INDICES, INDICES, stored);
    }
#endif
}

INLINE void do_run(const Args args, LOCAL uchar* memory, Work work, int pass, Place place, int run) {
    const int axis = OF_PASS(AXIS), windows = OF_PASS(RUN), first = work.tile.first.x[axis];
    const Place at_steps = {{0, INDICES ? EXTENT(ROW) * EXTENT(COLUMN) : 0, EXTENT(COLUMN), 1, 0}};
    const int at = INDICES ? local_offset(place, at_steps) : 0;
    const Cells cells = {line_of(args, memory, work, pass, place, axis), work.source_first.x[axis], work.source_extent.x[axis] - 1, at, at_steps.x[axis]};
    const Line to = line_of(args, memory, work, pass + 1, place, axis);
    if (!windows) {
        const Span span = CELLS(ALONG, first + run);
        Total total;
        FOLD(total, t, span.taps, tap(args, pass, cells, span.first + t * ALONG_DILATION, BORDER))
        write_total(args, memory, work, pass, place, to, run, total, true);
        return;
    }
    // If the kernel is fitted to its size, the last run steps back. So a run lies within the output, and only its
    // first and last few cells can be outside the input. Otherwise it may pass the end of the tile.
    const int extent = work.tile.extent.x[axis], o = ANY_SIZE ? run * windows : min(run * windows, extent - windows);
    const int repeated = OF_PASS(IS_RAGGED) ? run * windows - o : 0;
    const int span = (windows - 1) * ALONG_STRIDE + EXTENT(ALONG), start = START(ALONG, first + o);
    Total line[LONGEST_LINE], totals[LONGEST_LINE];
    EACH(j, span) line[j] = tap(args, pass, cells, start + j, ANY_SIZE ? CLIPS : j < ALONG_BEFORE || j >= span - ALONG(OVERHANG));
    reduce_line(line, totals, windows, ALONG_KERNEL, ALONG_STRIDE, ALONG_DILATION);
    EACH(r, windows) {
        if (ANY_SIZE && o + r >= extent) continue;
        write_total(args, memory, work, pass, place, to, o + r, totals[r], r == windows - 1 || r >= repeated);
    }
}
