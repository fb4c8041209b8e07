// The gradient of one cell: the sum, in order, over the windows that cover it. All tensors are dense, and PIXEL
// elements lie between neighbouring pixels. SHARING lanes at a time are channels of one pixel.

// Along an axis with one window over all of it, or one for each cell, there is nothing to work out.
#define OVER(axis, i) (axis##_ALL ? span_of(0, 1) : axis##_EACH ? span_of(i, (i) + 1) : COVERING(axis, i))

// If the windows are few, they are unrolled to their REACH. Past the end of a span, they repeat its last.
#if COLUMN_REACH
#define EACH_OVER(i, axis, span) EACH(i, axis##_REACH)
#define NTH(span, i) max(span.first + min(i, span.taps - 1), 0)
#else
#define EACH_OVER(i, axis, span) ROLLED for (int i = 0; i < span.taps; i++)
#define NTH(span, i) (span.first + i)
#endif

#if INDICES
// Adds the gradients of the window whose first element is number `at`, in the lanes whose index names the cell.
INLINE void add_named(OPERANDS, Point cell, Point window, offset at, bool counts, float* totals) {
    const Packet grads = load_global(ARRAY(SRC) + at * SIZE, SHARING * SIZE);
    const Packet named = load_global(ARRAY(IDX) + at * INDICES, SHARING * INDICES);
    const Point corner = corner_of(args, window);
    const uint tap = place_at(args, point_of(cell.d - corner.d, cell.h - corner.h, cell.w - corner.w));
    const uint mask = 0xFFFFFFFFu >> (32 - 8 * INDICES), no_match = pinned(counts ? 0 : -1);
    EACH(lane, SHARING) {
        // The lanes of a word share their comparison, so that each takes one instruction.
        const uint differences = (named.w[lane * INDICES / 4] ^ tap * (0xFFFFFFFFu / mask)) | no_match;
        if (!(differences & mask << lane * INDICES % 4 * 8)) totals[lane] += to_float(get(grads, lane, SIZE));
    }
}
#endif

// The terms that a cell, whose values are `x`, takes from the window whose first element is number `at`.
INLINE void take_terms(OPERANDS, const float* x, Point window, offset at, float* terms) {
    const Packet grads = load_global(ARRAY(SRC) + at * SIZE, SHARING * SIZE);
#if defined(OPERAND_NORMS)
    const Packet norms = load_global(ARRAY(NORMS) + at * SIZE, SHARING * SIZE);
#endif
    EACH(lane, SHARING) {
        const float grad = to_float(get(grads, lane, SIZE));
#if defined(OPERAND_NORMS)
        const float norm = to_float(get(norms, lane, SIZE)), ratio = fabs(x[lane] / norm);
        const float share = WHOLE ? multiplied_out(ratio, WHOLE - 1) : exp2(log2(ratio) * (POWER - 1.0f));
        const float sign = ODD || !(x[lane] <= 0) ? 1.0f : x[lane] < 0 ? -1.0f : 0.0f;
        terms[lane] = norm != 0 ? grad * share * sign : 0.0f;
#elif defined(OPERAND_NOTES)
        GLOBAL const float* notes = (GLOBAL const float*)ARRAY(NOTES);
        const float ratio = rough_quotient(x[lane], notes[(at + lane) * NOTES + NOTE_MEAN]);
        const float share = rough_exp2(rough_log2(ratio) * (notes[NOTE_POWER] - 1.0f));
        terms[lane] = x[lane] < FLOOR ? 0.0f : grad * share * (1.0f / COLUMN_SIZE);
#else
        terms[lane] = grad * (1.0f / divisor_of(args, window));
#endif
    }
}

// A sum of shares that IS_LONG is compensated, as in Kahan's method.
INLINE void gather_cell(OPERANDS, count plane, int c, Point cell, const float* x, float* totals) {
    const Span slices = OVER(SLICE, cell.d), rows = OVER(ROW, cell.h), columns = OVER(COLUMN, cell.w);
    float terms[SHARING], lost[SHARING];
    EACH(lane, SHARING) totals[lane] = lost[lane] = 0.0f;
    EACH_OVER(k, SLICE, slices) EACH_OVER(i, ROW, rows) EACH_OVER(j, COLUMN, columns) {
        const Point window = point_of(NTH(slices, k), NTH(rows, i), NTH(columns, j));
        const offset at = ((((offset)plane * SLICE_OUT + window.d) * ROW_OUT + window.h) * COLUMN_OUT + window.w) * PIXEL + c;
        const bool counts = k < slices.taps && i < rows.taps && j < columns.taps;
#if INDICES
        if (i && i >= rows.taps) continue;  // A wave is mostly within one row.
        add_named(WITH_OPERANDS, cell, window, at, counts, totals);
#else
        take_terms(WITH_OPERANDS, x, window, at, terms);
        EACH(lane, SHARING) {
            const float term = !counts ? 0.0f : IS_LONG ? terms[lane] + lost[lane] : terms[lane];
            const float total = totals[lane] + term;
            if (counts) lost[lane] = fabs(total) < INFINITE ? term - (total - totals[lane]) : 0.0f;
            totals[lane] = total;
        }
#endif
    }
}
