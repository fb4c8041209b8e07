// The passes of a mean's gradient, which spread each window over its cells. A step is the cells from one window's
// start to the next one's, and a work-item takes a RUN of steps. The first cells of a step lie in `reach` windows,
// and the others in one fewer.

INLINE Point source_of(const Args args, Point first) { return first_covering(args, first); }

INLINE Total scaled(Total total, float factor) {
    EACH(lane, LANES) total.x[lane] *= factor;
    return total;
}

INLINE void do_run(const Args args, LOCAL uchar* memory, Work work, int pass, Place place, int run) {
    const int axis = OF_PASS(AXIS), steps = OF_PASS(RUN), reach = (ALONG_KERNEL - 1) / ALONG_STRIDE + 1;
    const int first_step = (uint)(work.tile.first.x[axis] + ALONG_BEFORE) / ALONG_STRIDE + run * steps;
    const Line from = line_of(args, memory, work, pass, place, axis), to = line_of(args, memory, work, pass + 1, place, axis);
    const Total zero = lift(packet_of(0), 0);

    Total line[LONGEST_LINE], fewer[LONGEST_LINE];
    EACH(j, steps + reach - 1) {
        const int window = first_step - (reach - 1) + j, number = window - work.source_first.x[axis];
        line[j] = zero;
        if ((uint)number >= (uint)work.source_extent.x[axis]) continue;
        line[j] = read_total(pass, from, number, 0);
        if (DIVISOR_VARIES) line[j] = scaled(line[j], 1.0f / COUNTED(ALONG, window).taps);
    }
    if (reach > 1) reduce_line(line + 1, fewer, steps, reach - 1, 1, 1);

    const int first = START(ALONG, first_step) - work.tile.first.x[axis];
    const float share = DIVISOR_VARIES ? 1.0f : 1.0f / (SLICE_KERNEL * ROW_KERNEL * COLUMN_KERNEL);
    EACH(step, steps) EACH(i, ALONG_STRIDE) {
        const bool in_all = i + (reach - 1) * ALONG_STRIDE < ALONG_KERNEL;
        const Total total = reach == 1 ? (in_all ? line[step] : zero) : in_all ? combine(line[step], fewer[step]) : fewer[step];
        const int cell = first + step * ALONG_STRIDE + i;
        const Packet result = finish(args, scaled(total, share), 1, 1);
        if ((uint)cell >= (uint)work.tile.extent.x[axis]) continue;
        if (!IS_FINAL(pass)) keep_total(to, cell, total);
        else store_local(to.start + cell * to.step, CELL_BYTES, result);
    }
}
