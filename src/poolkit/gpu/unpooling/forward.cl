// Max unpooling with any indices, in the order of the inputs.
//
// Indices from a pooling layer point into their own windows, and pooling/backward/scatter.cl counts on that. If one points
// elsewhere it raises IRREGULAR, and this kernel, which otherwise returns at once, redoes the work.

#define NOWHERE (~(count)0)
#define IN_BOX(axis, i) ((uint)((i) - FIRST_##axis) < (uint)BOX_##axis)

// NOWHERE if it is negative or too large for any cell.
INLINE count index_in(Packet p) {
    const u64 index = INDICES == 4 ? p.w[0] : (u64)p.w[1] << 32 | p.w[0];
    return index == (count)index ? (count)index : NOWHERE;
}

// The cell that a number names among the DOMAIN_C planes of each image, in the order of the layout.
#define UNRAVEL(rest, channels_last, side, n, c, p)                                                      \
    if (channels_last) c += take(&rest, DOMAIN_C);                                                       \
    p.w = take(&rest, COLUMN_##side), p.h = take(&rest, ROW_##side), p.d = take(&rest, SLICE_##side);    \
    if (!(channels_last)) c += take(&rest, DOMAIN_C);                                                    \
    n += (int)rest

INLINE void write_output(const Args args, GLOBAL uchar* dst, int n, int c, count cell, Packet value) {
    Point p;
    UNRAVEL(cell, INDEX_PIXEL > 1, SIZE, n, c, p);
    if (IN_BOX(N, n) && IN_BOX(C, c) && IN_BOX(D, p.d) && IN_BOX(H, p.h) && IN_BOX(W, p.w)) {
        store_global(dst + AT_3D(DST, n, c, p), SIZE, value);
    }
}

// The cell of its plane that a window's tap is.
INLINE count cell_of_tap(const Args args, Point window, count tap) {
    const i64 x = (i64)window.w * COLUMN_STRIDE - COLUMN_BEFORE + take(&tap, COLUMN_KERNEL);
    const i64 y = (i64)window.h * ROW_STRIDE - ROW_BEFORE + take(&tap, ROW_KERNEL);
    const i64 z = (i64)window.d * SLICE_STRIDE - SLICE_BEFORE + take(&tap, SLICE_KERNEL);
    const bool inside = !tap && (u64)z < (u64)SLICE_SIZE && (u64)y < (u64)ROW_SIZE && (u64)x < (u64)COLUMN_SIZE;
    return inside ? (count)((z * ROW_SIZE + y) * COLUMN_SIZE + x) : NOWHERE;
}

// Where an input is in the flattened array of indices.
INLINE count position_of(const Args args, int n, int c, Point window) {
    const count cells = (count)SLICE_OUT * ROW_OUT * COLUMN_OUT, cell = ((count)window.d * ROW_OUT + window.h) * COLUMN_OUT + window.w;
    return LAYOUT_CHANNELS_LAST ? (n * cells + cell) * CHANNELS + c : ((count)n * CHANNELS + c) * cells + cell;
}

// A domain is a plane, an image or the whole tensor: the inputs whose indices can collide. Each of its
// SHARES, a part of its outputs, belongs to one group, which takes the inputs in order.
KERNEL(NAME) {
    SHARED count targets[WORK_GROUP];
    SHARED int is_spoiled;
    // Another stream can raise the flag at any time, so one work-item decides for its group.
    if (LOCAL_ID == 0) targets[0] = ALONE || IS_RAISED(IRREGULAR) ? (count)ITEMS : 0;
    BARRIER();
    const count items = targets[0];
    const count inputs = (count)DOMAIN_N * DOMAIN_C * SLICE_OUT * ROW_OUT * COLUMN_OUT;
    const count outputs = (count)DOMAIN_N * DOMAIN_C * SLICE_SIZE * ROW_SIZE * COLUMN_SIZE, share = (outputs + SHARES - 1) / SHARES;
    for (count item = GROUP_ID; item < items; item += GROUPS) {
        count domain = item;
        const count first = take(&domain, SHARES) * share, last = min(first + share, outputs);
        const int first_c = take(&domain, CHANNELS / DOMAIN_C), first_n = (int)domain;
        for (count cell = first + LOCAL_ID; cell < last; cell += WORK_GROUP) write_output(args, ARRAY(DST), first_n, first_c, cell, packet_of(FILL));
        count bad = NOWHERE;
        for (count start = 0; start < inputs; start += WORK_GROUP) {
            count rest = min(start + LOCAL_ID, inputs - 1);
            int n = first_n, c = first_c;
            Point window;
            UNRAVEL(rest, LAYOUT_CHANNELS_LAST, OUT, n, c, window);
            const Packet value = load_global(ARRAY(SRC) + AT_3D(SRC, n, c, window), SIZE);
            count target = index_in(load_global(ARRAY(IDX) + AT_3D(IDX, n, c, window), INDICES));
            if (WINDOW_INDICES) target = cell_of_tap(args, window, target);
            if (target >= outputs) bad = min(bad, position_of(args, n, c, window));
            BARRIER();
            targets[LOCAL_ID] = target;
            BARRIER();
            if (target >= first && target < last) {
                bool overwritten = false;
                for (int later = LOCAL_ID + 1; later < WORK_GROUP; later++) overwritten |= targets[later] == target;
                if (!overwritten) write_output(args, ARRAY(DST), first_n, first_c, target, value);
            }
        }
        // A bad index names no cell that could be marked, so its whole domain becomes NaN.
        if (LOCAL_ID == 0) is_spoiled = 0;
        BARRIER();
        if (bad != NOWHERE && IS_CHECKED && !atomic_or(&is_spoiled, 1) && !first) REPORT(BAD_INDEX, bad);
        BARRIER();
        const count spoiled = FLOAT && is_spoiled ? last : 0;
        for (count cell = first + LOCAL_ID; cell < spoiled; cell += WORK_GROUP) write_output(args, ARRAY(DST), first_n, first_c, cell, packet_of(NAN_BITS));
    }
}
