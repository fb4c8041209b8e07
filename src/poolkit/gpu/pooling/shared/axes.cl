// Where windows lie. The macros take the prefix of an axis: SLICE, ROW, COLUMN, or ALONG for one that a kernel
// picks by defining ALONG(what).

#define ALONG_SIZE ALONG(SIZE)
#define ALONG_SIZE_INVERSE ALONG(SIZE_INVERSE)
#define ALONG_OUT ALONG(OUT)
#define ALONG_OUT_INVERSE ALONG(OUT_INVERSE)
#define ALONG_KERNEL ALONG(KERNEL)
#define ALONG_STRIDE ALONG(STRIDE)
#define ALONG_DILATION ALONG(DILATION)
#define ALONG_BEFORE ALONG(BEFORE)
#define ALONG_UNEVEN ALONG(UNEVEN)
#define ALONG_COUNT_FROM ALONG(COUNT_FROM)
#define ALONG_COUNT_TO ALONG(COUNT_TO)

// The taps of the window from `start` that lie in [low, high).
INLINE Span clip(int start, int taps, int dilation, int low, int high) {
    const int skipped = (max(low - start, 0) + (dilation - 1)) / dilation;
    const Span span = {start + skipped * dilation, min(taps, (high - start + (dilation - 1)) / dilation) - skipped};
    return span;
}

INLINE Span whole(int start, int taps) {
    const Span span = {start, taps};
    return span;
}

INLINE int quotient(product number, int divisor, int inverse) {
    if (!ANY_SIZE || sizeof(product) > 4) return (int)(number / (product)divisor);
    count rest = (count)number;
    take_by_inverse(&rest, divisor, inverse);
    return (int)rest;
}

// The start of part i, of so many equal parts of a whole, rounded down or up.
#define SHARE_DOWN(i, whole, parts) quotient((product)(i) * (whole), parts, parts##_INVERSE)
#define SHARE_UP(i, whole, parts) quotient((product)(i) * (whole) + (parts) - 1, parts, parts##_INVERSE)

#define START(axis, o) (axis##_UNEVEN ? SHARE_DOWN(o, axis##_SIZE, axis##_OUT) : (o) * axis##_STRIDE - axis##_BEFORE)
#define TAPS(axis, o) (axis##_UNEVEN ? SHARE_UP((o) + 1, axis##_SIZE, axis##_OUT) - START(axis, o) : axis##_KERNEL)
#define EXTENT(axis) ((axis##_KERNEL - 1) * axis##_DILATION + 1)
#define COUNTED(axis, o) clip(START(axis, o), TAPS(axis, o), axis##_DILATION, axis##_COUNT_FROM, axis##_COUNT_TO)
// The taps that have a value. With a BORDER, those in the padding have one too.
#define CELLS(axis, o)                                                              \
    (BORDER  ? COUNTED(axis, o)                                                     \
     : CLIPS ? clip(START(axis, o), TAPS(axis, o), axis##_DILATION, 0, axis##_SIZE) \
             : whole(START(axis, o), TAPS(axis, o)))

// The windows whose extent holds input cell i.
#define FIRST_COVERING(axis, i)                            \
    (axis##_UNEVEN ? SHARE_DOWN(i, axis##_OUT, axis##_SIZE) \
                   : (int)((uint)max((i) + axis##_BEFORE - EXTENT(axis) + axis##_STRIDE, 0) / axis##_STRIDE))
#define COVERING(axis, i)                                              \
    span_of(FIRST_COVERING(axis, i),                                   \
            axis##_UNEVEN ? SHARE_UP((i) + 1, axis##_OUT, axis##_SIZE) \
                          : min((int)((uint)((i) + axis##_BEFORE) / axis##_STRIDE) + 1, axis##_OUT))

// What a BORDER holds.
#define ZEROS 1
// 2 repeats the edge.
#define REFLECTS 3
#define IS_SYMMETRIC 4
#define WRAPS 5

// The input cell that is read for tap i of an axis. Padding that holds zeros discards it.
INLINE offset bordered(offset i, offset size) {
    if (!BORDER || (count)i < (count)size) return i;
    if (BORDER < REFLECTS || size == 1) return i < 0 ? 0 : size - 1;
    if (BORDER == WRAPS) return i < 0 ? size - 1 - (-1 - i) % size : i % size;
    const int repeats_edge = BORDER == IS_SYMMETRIC;
    const count period = 2 * (count)(size - 1 + repeats_edge), distance = i < 0 ? -i - repeats_edge : i;
    const count phase = distance < period ? distance : distance % period;
    return (offset)min(phase, period - repeats_edge - phase);
}

#if INDICES

// This stores adjacent indices, each of INDICES bytes, in as few accesses as they fit.
INLINE void store_indices(GLOBAL uchar* to, const i64* indices, int number) {
    const int each = number * INDICES < 16 ? number : 16 / INDICES;
    EACH(first, number / each) {
        Packet p = packet_of(0);
        EACH(i, each) put_wide(&p, i, INDICES, (u64)indices[first * each + i]);
        store_global(to + first * each * INDICES, each * INDICES, p);
    }
}

#endif
