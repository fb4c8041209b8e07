// The totals of neighbouring windows of a line of totals, in registers. All but the pointers are constants.

// A float sum has one order wherever its window lies, so that no block's shape changes a result: in chunks, which
// the compiler shares between overlapping windows, and then across them.
INLINE Total window_in_order(const Total* line, int taps, int stride, int dilation) {
    const int chunk = taps < 8 ? taps : ((taps < 16 ? 3 : 5) + stride - 1) / stride * stride;
    Total total = line[0], part = line[0];
    EACH(t, taps) {
        part = t % chunk ? combine(part, line[t * dilation]) : line[t * dilation];
        if (t % chunk == chunk - 1 || t == taps - 1) total = t < chunk ? part : combine(total, part);
    }
    return total;
}

// van Herk's method: windows that have a tap in common share running totals from there.
INLINE void windows_about_pivot(const Total* line, Total* out, int windows, int taps, int stride) {
    Total running = line[taps - 1];
    EACH(back, taps) {
        const int i = taps - 1 - back;
        if (back) running = combine(line[i], running);
        if (i % stride == 0 && i / stride < windows) out[i / stride] = running;
    }
    EACH(i, (windows - 1) * stride) {
        running = i ? combine(running, line[taps + i]) : line[taps];
        if (i % stride == stride - 1) out[i / stride + 1] = combine(out[i / stride + 1], running);
    }
}

INLINE void reduce_line(const Total* line, Total* out, int windows, int taps, int stride, int dilation) {
    const int group = ROUNDS || dilation > 1 ? 1 : (taps - 1) / stride + 1;
    EACH(g, (windows + group - 1) / group) {
        const int first = g * group, left = windows - first;
        if (group == 1) out[first] = window_in_order(line + first * stride, taps, stride, dilation);
        else windows_about_pivot(line + first * stride, out + first, left < group ? left : group, taps, stride);
    }
}
