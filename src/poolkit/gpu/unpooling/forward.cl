// Max unpooling, in two kernels.
//
// Indices from a pooling layer point into their own windows. The gather kernel counts on that: a work-item
// owns the block of outputs between one window's corner and the next, looks at the few inputs whose windows
// reach it, and writes each output once. If an index points elsewhere it raises IRREGULAR, and the ordered
// kernel, which otherwise returns at once, redoes the work.

#define IN_BOX(n, c, h, w)                                                                \
    ((uint)((n) - FIRST_N) < (uint)BOX_N && (uint)((c) - FIRST_C) < (uint)BOX_C && \
     (uint)((h) - FIRST_H) < (uint)BOX_H && (uint)((w) - FIRST_W) < (uint)BOX_W)
#define NOWHERE (~(number)0)

// Index i of a packet; NOWHERE if it is negative or too large for any cell.
INLINE number index_in(Packet p, int i) {
    if (INDICES == 4) return p.w[i];
    const u64 index = (u64)p.w[2 * i + 1] << 32 | p.w[2 * i];
    return index == (number)index ? (number)index : NOWHERE;
}

#if GATHER

// The LANES of a work-item are channels if those are last, else neighbouring inputs of a row.
#define CHANNEL_STEP (CHANNELS_LAST ? 1 : 0)
#define COLUMN_STEP (1 - CHANNEL_STEP)
#define REACH(axis) ((axis##_KERNEL - 1) / axis##_STRIDE + 1)
#if ROW_KERNEL * COLUMN_KERNEL <= 16 && ROW_STRIDE * COLUMN_STRIDE <= 16
#define EACH_TAP EACH
#else
#define EACH_TAP(i, n) for (int i = 0; i < (n); i++)
#endif

// The index with which the input at (ih, iw) names tap (dy, dx) of its window.
INLINE number name_of(const Args args, int n, int c, int ih, int iw, int dy, int dx) {
    if (WINDOW_INDICES) return dy * COLUMN_KERNEL + dx;
    const int h = ih * ROW_STRIDE - ROW_BEFORE + dy, w = iw * COLUMN_STRIDE - COLUMN_BEFORE + dx;
    return (number)n * INDEX_ITEM + (number)c * INDEX_CHANNEL + ((number)h * COLUMN_SIZE + w) * INDEX_PIXEL;
}

INLINE void load_indices(const Args args, GLOBAL const uchar* from, number* indices) {
    const int each = INDEX_BYTES / INDICES;
    EACH(first, LANES / each) {
        const Packet p = load_global(from + first * INDEX_BYTES, INDEX_BYTES);
        EACH(i, each) indices[first * each + i] = index_in(p, i);
    }
}

KERNEL(NAME) {
    count rest = GLOBAL_ID;
    if (rest >= (count)ITEMS) return;
    int c = CHANNELS_LAST ? take(&rest, CELLS_ACROSS) * LANES : 0;
    const int iw = take(&rest, BLOCK_COLUMNS) * (CHANNELS_LAST ? 1 : LANES), ih = take(&rest, BLOCK_ROWS);
    if (!CHANNELS_LAST) c = take(&rest, CELLS_ACROSS);
    const int n = (int)rest, top = ih * ROW_STRIDE - ROW_BEFORE, left = iw * COLUMN_STRIDE - COLUMN_BEFORE;

    const bool has_input = ih < ROW_OUT && iw < COLUMN_OUT;
    Packet own_values = packet_of(0);
    number own_indices[LANES];
    if (has_input) {
        own_values = load_global(ARRAY(0) + AT(SRC, n, c, ih, iw), LANES * SIZE);
        load_indices(args, ARRAY(1) + AT(IDX, n, c, ih, iw), own_indices);
        bool all_regular = true;
        EACH(lane, LANES) {
            const int column = iw + lane * COLUMN_STEP;
            bool regular = false;
            EACH_TAP(dy, ROW_KERNEL) EACH_TAP(dx, COLUMN_KERNEL) {
                const bool inside = (uint)(top + dy) < (uint)ROW_SIZE && (uint)(column * COLUMN_STRIDE - COLUMN_BEFORE + dx) < (uint)COLUMN_SIZE;
                regular |= inside & (own_indices[lane] == name_of(args, n, c + lane * CHANNEL_STEP, ih, column, dy, dx));
            }
            all_regular &= regular;
        }
        if (!all_regular) RAISE(IRREGULAR);
    }

    // Each step writes OUT_LANES adjacent outputs.
    EACH_TAP(y, ROW_STRIDE) EACH_TAP(step, COLUMN_STRIDE * LANES / OUT_LANES) {
        const int w = left + step * (CHANNELS_LAST ? 1 : OUT_LANES);
        if (!IN_BOX(n, c, top + y, w)) continue;
        uint results[OUT_LANES];
        EACH(lane, OUT_LANES) results[lane] = FILL;
        // In the input's row-major order, so that the last of repeated indices wins.
        EACH_TAP(gy, REACH(ROW)) EACH_TAP(gx, REACH(COLUMN)) {
            const int up = REACH(ROW) - 1 - gy, back = REACH(COLUMN) - 1 - gx, dy = y + up * ROW_STRIDE;
            if (dy >= ROW_KERNEL || (uint)(ih - up) >= (uint)ROW_OUT || (uint)(iw - back) >= (uint)COLUMN_OUT) continue;
            Packet values = own_values;
            number indices[LANES];
            if (up || back) {
                values = load_global(ARRAY(0) + AT(SRC, n, c, ih - up, iw - back), LANES * SIZE);
                load_indices(args, ARRAY(1) + AT(IDX, n, c, ih - up, iw - back), indices);
            } else {
                EACH(lane, LANES) indices[lane] = own_indices[lane];
            }
            EACH(lane, OUT_LANES) {
                const int across = CHANNELS_LAST ? step : step * OUT_LANES + lane;
                const int from = CHANNELS_LAST ? lane : across / COLUMN_STRIDE, dx = across % COLUMN_STRIDE + back * COLUMN_STRIDE;
                const number name = name_of(args, n, c + from * CHANNEL_STEP, ih - up, iw - back + from * COLUMN_STEP, dy, dx);
                if (dx < COLUMN_KERNEL && indices[from] == name) results[lane] = get(values, from, SIZE);
            }
        }
        Packet packet = packet_of(0);
        EACH(lane, OUT_LANES) put(&packet, lane, SIZE, results[lane]);
        store_global(ARRAY(2) + AT(DST, n, c, top + y, w), OUT_LANES * SIZE, packet);
    }
}

#else

// The cell that a number names among the DOMAIN_C planes of each image, in the order of the layout.
#define UNRAVEL(rest, channels_last, side, n, c, p)                                                      \
    if (channels_last) c += take(&rest, DOMAIN_C);                                                       \
    p.w = take(&rest, COLUMN_##side), p.h = take(&rest, ROW_##side), p.d = take(&rest, SLICE_##side);    \
    if (!(channels_last)) c += take(&rest, DOMAIN_C);                                                    \
    n += (int)rest

INLINE void write_output(const Args args, GLOBAL uchar* dst, int n, int c, count cell, Packet value) {
    Point p;
    UNRAVEL(cell, INDEX_PIXEL > 1, SIZE, n, c, p);
    if (IN_BOX(n, c, p.h, p.w) && (uint)(p.d - FIRST_D) < (uint)BOX_D) store_global(dst + AT_3D(DST, n, c, p), SIZE, value);
}

// The cell of its plane that a window's tap is.
INLINE number cell_of_tap(const Args args, Point window, count tap) {
    const i64 x = (i64)window.w * COLUMN_STRIDE - COLUMN_BEFORE + take(&tap, COLUMN_KERNEL);
    const i64 y = (i64)window.h * ROW_STRIDE - ROW_BEFORE + take(&tap, ROW_KERNEL);
    const i64 z = (i64)window.d * SLICE_STRIDE - SLICE_BEFORE + take(&tap, SLICE_KERNEL);
    const bool inside = !tap && (u64)z < (u64)SLICE_SIZE && (u64)y < (u64)ROW_SIZE && (u64)x < (u64)COLUMN_SIZE;
    return inside ? (number)((z * ROW_SIZE + y) * COLUMN_SIZE + x) : NOWHERE;
}

// A domain is a plane, an image or the whole tensor: the inputs whose indices can collide. Each of its
// SLICES, a part of its outputs, belongs to one group, which takes the inputs in order.
KERNEL(NAME) {
    SHARED number targets[WORK_GROUP];
    // Another stream can raise the flag at any time, so one work-item decides for its group.
    if (LOCAL_ID == 0) targets[0] = ALONE || IS_RAISED(IRREGULAR) ? (number)ITEMS : 0;
    BARRIER();
    const count items = (count)targets[0];
    const count inputs = (count)DOMAIN_N * DOMAIN_C * SLICE_OUT * ROW_OUT * COLUMN_OUT;
    const count outputs = (count)DOMAIN_N * DOMAIN_C * SLICE_SIZE * ROW_SIZE * COLUMN_SIZE, slice = (outputs + SLICES - 1) / SLICES;
    for (count item = GROUP_ID; item < items; item += GROUPS) {
        count domain = item;
        const count first = take(&domain, SLICES) * slice, last = min(first + slice, outputs);
        const int first_c = take(&domain, CHANNELS / DOMAIN_C), first_n = (int)domain;
        for (count cell = first + LOCAL_ID; cell < last; cell += WORK_GROUP) write_output(args, ARRAY(2), first_n, first_c, cell, packet_of(FILL));
        for (count start = 0; start < inputs; start += WORK_GROUP) {
            count rest = min(start + LOCAL_ID, inputs - 1);
            int n = first_n, c = first_c;
            Point window;
            UNRAVEL(rest, LAYOUT_CHANNELS_LAST, OUT, n, c, window);
            const Packet value = load_global(ARRAY(0) + AT_3D(SRC, n, c, window), SIZE);
            number target = index_in(load_global(ARRAY(1) + AT_3D(IDX, n, c, window), INDICES), 0);
            if (WINDOW_INDICES) target = cell_of_tap(args, window, target);
            if (target >= outputs) RAISE(INVALID);
            BARRIER();
            targets[LOCAL_ID] = target;
            BARRIER();
            if (target >= first && target < last) {
                bool overwritten = false;
                for (int later = LOCAL_ID + 1; later < WORK_GROUP; later++) overwritten |= targets[later] == target;
                if (!overwritten) write_output(args, ARRAY(2), first_n, first_c, target, value);
            }
        }
    }
}

#endif
