// The passes of a mean's gradient, which spread each window over its cells. A step is the cells from one window's
// start to the next one's, and a work-item takes a RUN of steps. The first cells of a step lie in `reach` windows,
// and the others in one fewer. With a RUN of 0, a loop takes LOOPED_CELLS cells under any windows.

INLINE Point source_of(const Args args, Point first) { return first_covering(args, first); }

// The share of its window's gradient that a cell takes. If all windows have one size, that is left to the end.
INLINE Total share_of(const Args args, int pass, Line from, int number, int window) {
    const Total total = read_total(args, pass, from, number, 0);
    return DIVISOR_VARIES ? scaled_by(total, 1.0f / COUNTED(ALONG, window).taps) : total;
}

INLINE Packet finished(const Args args, Total total) {
    return finish(args, scaled_by(total, DIVISOR_VARIES ? 1.0f : 1.0f / DIVISOR), 1, 1);
}

// A stretch of cells that lie in the same windows shares one sum.
INLINE void spread_in_a_loop(const Args args, Work work, int pass, Line from, Line to, int run) {
    const int axis = OF_PASS(AXIS), first = work.tile.first.x[axis];
    const int stop = first + min((run + 1) * LOOPED_CELLS, work.tile.extent.x[axis]);
    for (int cell = first + run * LOOPED_CELLS; cell < stop;) {
        const Span windows = COVERING(ALONG, cell);
        const int next = windows.first + max(windows.taps, 0);
        Running running = {lift(args, packet_of(0), 0), identity()};
        ROLLED for (int o = windows.first; o < next; o++) accumulate(&running, share_of(args, pass, from, o - work.source_first.x[axis], o));
        const Total total = running.total;
        int end = next < ALONG_OUT ? min(START(ALONG, next), stop) : stop;
        if (windows.taps > 0) end = min(end, START(ALONG, windows.first) + TAPS(ALONG, windows.first));
        const Packet results = finished(args, total);
        for (; cell < end; cell++) {
            if (!IS_FINAL(pass)) keep_total(to, cell - first, total);
            else store_local(to.start + (cell - first) * to.step, CELL_BYTES, results);
        }
    }
}

INLINE void do_run(const Args args, LOCAL uchar* memory, Work work, int pass, Place place, int run) {
    const int axis = OF_PASS(AXIS), steps = OF_PASS(RUN);
    const Line from = line_of(args, memory, work, pass, place, axis), to = line_of(args, memory, work, pass + 1, place, axis);
    if (!steps) {
        spread_in_a_loop(args, work, pass, from, to, run);
        return;
    }
    const int reach = (ALONG_KERNEL - 1) / ALONG_STRIDE + 1;
    const int first_step = (uint)(work.tile.first.x[axis] + ALONG_BEFORE) / ALONG_STRIDE + run * steps;
    const Total zero = lift(args, packet_of(0), 0);
    Total line[LONGEST_LINE], fewer[LONGEST_LINE];
    EACH(j, steps + reach - 1) {
        const int window = first_step - (reach - 1) + j, number = window - work.source_first.x[axis];
        line[j] = (uint)number < (uint)work.source_extent.x[axis] ? share_of(args, pass, from, number, window) : zero;
    }
    if (reach > 1) reduce_line(line + 1, fewer, steps, reach - 1, 1, 1);

    const int first = START(ALONG, first_step) - work.tile.first.x[axis];
    EACH(step, steps) EACH(i, ALONG_STRIDE) {
        const bool in_all = i + (reach - 1) * ALONG_STRIDE < ALONG_KERNEL;
        const Total total = reach == 1 ? (in_all ? line[step] : zero) : in_all ? combine(line[step], fewer[step]) : fewer[step];
        const int cell = first + step * ALONG_STRIDE + i;
        const Packet results = finished(args, total);
        if ((uint)cell >= (uint)work.tile.extent.x[axis]) continue;
        if (!IS_FINAL(pass)) keep_total(to, cell, total);
        else store_local(to.start + cell * to.step, CELL_BYTES, results);
    }
}
