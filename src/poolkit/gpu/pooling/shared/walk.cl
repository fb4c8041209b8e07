// Windows over any number of AXES, which are in the order of memory. If the channels are last, they are the last.
//
// A window is made of LINES of taps, which run along the axis ACROSS. Its taps are numbered along the REDUCED_AXES,
// of which REDUCED_AXIS(0) counts fastest. The planner defines ALONG(what) for the axis that a variable `a` names.

#define ALONG_BOX ALONG(BOX)
#define ALONG_BOX_INVERSE ALONG(BOX_INVERSE)
#define ALONG_KERNEL_INVERSE ALONG(KERNEL_INVERSE)

// A group has TEAMS of a TEAM of members each. Neighbouring work-items should take neighbouring memory, so they are
// of different teams if those are INTERLEAVED.
#define TEAMS (WORK_GROUP / TEAM)
#define OWN_TEAM (INTERLEAVED ? (uint)LOCAL_ID % TEAMS : (uint)LOCAL_ID / TEAM)
#define MEMBER (int)(INTERLEAVED ? (uint)LOCAL_ID / TEAMS : (uint)LOCAL_ID % TEAM)
#define MEMBER_STEP (INTERLEAVED ? TEAMS : 1)

// The coordinates of its result.
typedef struct { offset x[AXES]; } Window;

#define CHANNEL_OF(window) (int)(window).x[CHANNELS_LAST || AXES < 2 ? AXES - 1 : 1]

INLINE Window window_of(const Args args, count item) {
    Window window;
    EACH(back, AXES) {
        const int a = AXES - 1 - back;
        const count number = item;
        if (sizeof(count) == 4) TAKE(&item, ALONG_BOX);
        else item /= (count)ALONG_BOX;
        window.x[a] = ALONG(FIRST) + (offset)(a ? number - item * (count)ALONG_BOX : number) * ALONG(STEP);
    }
    return window;
}

INLINE Window moved(Window window, int outputs) {
    window.x[ACROSS] += outputs;
    return window;
}

// The numbers of a window's taps that lie in [low, high). An axis may be longer than an int, but a window is not.
INLINE Span taps_within(const Args args, Window window, int a, offset low, offset high) {
    const offset start = START(ALONG, window.x[a]);
    const int taps = (int)TAPS(ALONG, window.x[a]);
    if (!CLIPS) return whole(0, taps);
    const Span span = clip(0, taps, ALONG_DILATION, (int)max(low - start, (offset)0), (int)min(high - start, (offset)EXTENT(ALONG)));
    return whole(span.first / ALONG_DILATION, span.taps);
}

INLINE Span counted_taps(const Args args, Window window, int a) { return taps_within(args, window, a, ALONG_COUNT_FROM, ALONG_COUNT_TO); }

// Those that have a value.
INLINE Span filled_taps(const Args args, Window window, int a) {
    return BORDER ? counted_taps(args, window, a) : taps_within(args, window, a, 0, ALONG_SIZE);
}

// Where a tap lies, or the line of a tap that has yet to be moved ACROSS.
typedef struct {
    offset cells, mask;
    int number;
    bool exists, is_padding;
} Tap;

// How much a tap's number grows with a step along an axis.
INLINE int numbered_step(const Args args, int axis) {
    int step = 1, found = 0;
    EACH(i, REDUCED_AXES) {
        const int a = REDUCED_AXIS(i);
        if (a == axis) found = step;
        step *= ALONG_KERNEL;
    }
    return found;
}

INLINE Tap along(const Args args, Window window, Tap tap, int a, int taps) {
    const offset wanted = START(ALONG, window.x[a]) + (offset)taps * ALONG_DILATION;
    const offset cell = bordered(wanted, ALONG_SIZE);
    tap.cells += cell * ALONG(SRC);
    tap.mask += cell * ALONG(SKIPPED);
    tap.number += taps * numbered_step(args, a);
    tap.is_padding |= cell != wanted;
    if (ALONG_UNEVEN) tap.exists &= taps < TAPS(ALONG, window.x[a]);
    else if (CLIPS) tap.exists &= BORDER ? wanted < ALONG_COUNT_TO : (count)wanted < (count)ALONG_SIZE;
    return tap;
}

// A window's tap by its number, or with `is_line` one of its LINES.
INLINE Tap tap_of(const Args args, Window window, count number, bool is_line) {
    Tap tap = {0, 0, 0, true, false};
    EACH(a, AXES) if (!ALONG(IS_TAPPED)) tap.cells += window.x[a] * ALONG(SRC), tap.mask += window.x[a] * ALONG(SKIPPED);
    EACH(i, REDUCED_AXES) {
        const int a = REDUCED_AXIS(i);
        if (!ALONG(IS_TAPPED) || (is_line && a == ACROSS)) continue;
        tap = along(args, window, tap, a, i == REDUCED_AXES - 1 ? (int)number : TAKE(&number, ALONG_KERNEL));
    }
    return tap;
}

INLINE Packet load_cells(OPERANDS, Tap tap, int bytes) {
    const Packet cells = load_global(ARRAY(SRC) + tap.cells, bytes);
    return BORDER == ZEROS && tap.is_padding ? ZERO_CELL : cells;
}

// With a mask, cells are loaded one at a time.
#ifdef OPERAND_SKIPPED
#define IS_MASKED(tap) (ARRAY(SKIPPED)[(tap).mask] != 0 && !(BORDER == ZEROS && (tap).is_padding))
#else
#define IS_MASKED(tap) false
#endif

INLINE offset result_offset(const Args args, Window window) {
    offset at = 0;
    EACH(a, AXES) at += window.x[a] * ALONG(DST);
    return at;
}

#if INDICES

INLINE i64 index_of(const Args args, Window window, int lane, count number) {
    if (WINDOW_INDICES) return (i64)number;
    EACH(i, REDUCED_AXES) {
        const int a = REDUCED_AXIS(i);
        const int taps = i == REDUCED_AXES - 1 ? (int)number : TAKE(&number, ALONG_KERNEL);
        window.x[a] = START(ALONG, window.x[a]) + taps * ALONG_DILATION;
    }
    window.x[AXES - 1] += lane;
    count index = 0;
    EACH(a, AXES) index += (count)window.x[a] * ALONG(NUMBER);
    return (i64)index;
}

#endif

// In the total, the place of a cell is its tap's number plus `corner`.
INLINE void store_window(OPERANDS, GLOBAL u64* receipt, Window window, Total total, int corner) {
    int cells = 1, counted = 1;
    EACH(a, AXES) if (ALONG(IS_REDUCED)) cells *= filled_taps(args, window, a).taps, counted *= counted_taps(args, window, a).taps;
    const Packet results = finish(args, total, cells, DIVISOR_VARIES ? counted : DIVISOR);
    store_global(ARRAY(DST) + result_offset(args, window), RESULT_BYTES, results);
#if MAY_OVERFLOW || MAY_HIT_MARK
    if (has_failed(args, total, cells, results)) REPORT(BAD_RESULT, 0);
#endif
#if INDICES
    i64 indices[LANES];
    offset at = 0;
    EACH(lane, LANES) indices[lane] = index_of(args, window, lane, place_of(total, lane) - corner);
    EACH(a, AXES) at += window.x[a] * ALONG(IDX);
    store_indices(ARRAY(IDX) + at, indices, LANES);
#elif defined(KEEP_NOTES)
    KEEP_NOTES(result_offset(args, window), total, cells);
#endif
}
