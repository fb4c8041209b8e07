// What the pooling kernels share: where windows lie, and the indices of their maxima.

// The taps of the window from `start` that lie in [low, high).
INLINE Span clip(int start, int taps, int dilation, int low, int high) {
    const int skipped = (max(low - start, 0) + dilation - 1) / dilation;
    const Span span = {start + skipped * dilation, min(taps, (high - start + dilation - 1) / dilation) - skipped};
    return span;
}

INLINE Span whole(int start, int taps) {
    const Span span = {start, taps};
    return span;
}

#define START(axis, o) (axis##_UNEVEN ? (int)((i64)(o) * axis##_SIZE / axis##_OUT) : (o) * axis##_STRIDE - axis##_BEFORE)
#define TAPS(axis, o) \
    (axis##_UNEVEN ? (int)((((i64)(o) + 1) * axis##_SIZE - 1) / axis##_OUT) + 1 - START(axis, o) : axis##_KERNEL)
#define CELLS(axis, o) \
    (CLIPS ? clip(START(axis, o), TAPS(axis, o), axis##_DILATION, 0, axis##_SIZE) : whole(START(axis, o), TAPS(axis, o)))
#define COUNTED(axis, o) clip(START(axis, o), TAPS(axis, o), axis##_DILATION, axis##_COUNT_FROM, axis##_COUNT_TO).taps

// The windows whose extent holds input cell i.
#define COVERING(axis, i)                                                                                   \
    (axis##_UNEVEN ? span_of((int)((i64)(i) * axis##_OUT / axis##_SIZE), (int)((((i64)(i) + 1) * axis##_OUT - 1) / axis##_SIZE) + 1) \
                   : span_of(max((i) + axis##_BEFORE - (axis##_KERNEL - 1) * axis##_DILATION - 1 + axis##_STRIDE, 0) / axis##_STRIDE, \
                             min((int)((uint)((i) + axis##_BEFORE) / axis##_STRIDE) + 1, axis##_OUT)))

#ifdef DIVISOR_VARIES
INLINE int divisor_of(const Args args, int oh, int ow) {
    return DIVISOR_VARIES ? COUNTED(ROW, oh) * COUNTED(COLUMN, ow) : ROW_KERNEL * COLUMN_KERNEL;
}
#endif

#if INDICES

// `at` counts cells from the start of input row `top`.
INLINE i64 index_of(const Args args, int n, int c, int oh, int ow, int top, int at) {
    if (WINDOW_INDICES) {
        const int dy = (top + at / COLUMN_SIZE - START(ROW, oh)) / ROW_DILATION;
        return dy * COLUMN_KERNEL + (at % COLUMN_SIZE - START(COLUMN, ow)) / COLUMN_DILATION;
    }
    return (i64)n * INDEX_ITEM + (i64)c * INDEX_CHANNEL + ((i64)top * COLUMN_SIZE + at) * INDEX_PIXEL;
}

// Adjacent indices, in accesses of INDEX_BYTES.
INLINE void store_indices(GLOBAL uchar* to, const i64* indices, int number) {
    const int each = INDEX_BYTES / INDICES;
    EACH(first, number / each) {
        Packet p = packet_of(0);
        EACH(i, INDEX_BYTES / 4) p.w[i] = (uint)(indices[first * each + i * 4 / INDICES] >> (i * 4 % INDICES * 8));
        store_global(to + first * INDEX_BYTES, INDEX_BYTES, p);
    }
}

#endif
