// The gradient of max unpooling: each input takes that of its output cell, unless a later input overwrote it.
//
// The gather kernel looks for such inputs among the windows that cover the cell. If an index lies outside its
// own window it raises IRREGULAR, and the ordered kernel, which otherwise returns at once, redoes the work.

#define INPUTS ((offset)ROW_OUT * COLUMN_OUT)
#define OUTPUTS ((offset)ROW_SIZE * COLUMN_SIZE)
#define ELEMENT(plane, cells, cell, c) (((offset)(plane) * (cells) + (offset)(cell)) * PIXEL + (c))
#define INDEX(plane, cell, c) (*(GLOBAL const u64*)(ARRAY(1) + ELEMENT(plane, INPUTS, cell, c) * 8))
#define GRAD(plane, index, c) load_global(ARRAY(0) + ELEMENT(plane, OUTPUTS, index, c) * SIZE, SIZE)

#if GATHER

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    count plane = GLOBAL_ID;
    const int c = take(&plane, PIXEL), iw = take(&plane, COLUMN_OUT), ih = take(&plane, ROW_OUT);
    const u64 index = INDEX(plane, (offset)ih * COLUMN_OUT + iw, c);
    Packet result = packet_of(0);
    if (index < (u64)OUTPUTS) {
        count h = (count)index;
        const int w = take(&h, COLUMN_SIZE);
        const Span rows = COVERING(ROW, (int)h), columns = COVERING(COLUMN, w);
        if (ih < rows.first || ih >= rows.first + rows.taps || iw < columns.first || iw >= columns.first + columns.taps) RAISE(IRREGULAR);
        result = GRAD(plane, index, c);
        if (ROW_REACH * COLUMN_REACH > 1) for (int i = max(ih, rows.first); i < rows.first + rows.taps; i++) {
            for (int j = i == ih ? iw + 1 : columns.first; j < columns.first + columns.taps; j++) {
                if (INDEX(plane, (offset)i * COLUMN_OUT + j, c) == index) result = packet_of(0);
            }
        }
    }
    store_global(ARRAY(2) + (offset)GLOBAL_ID * SIZE, SIZE, result);
}

#else

// A group takes a SLICE of one plane's output cells, with a bit for each that a later input has claimed.
KERNEL(NAME) {
    SHARED uint claimed[SLICE / 32], targets[WORK_GROUP];
    // Another stream can raise the flag at any time, so one work-item decides for its group.
    if (LOCAL_ID == 0) targets[0] = IS_RAISED(IRREGULAR);
    BARRIER();
    const count items = targets[0] ? (count)ITEMS : 0;
    for (count item = GROUP_ID; item < items; item += GROUPS) {
        count plane = item;
        const u64 first = (u64)take(&plane, SLICES) * SLICE;
        const int c = take(&plane, PIXEL);
        BARRIER();
        for (int i = LOCAL_ID; i < SLICE / 32; i += WORK_GROUP) claimed[i] = 0;
        for (offset last = INPUTS - 1; last >= 0; last -= WORK_GROUP) {
            const offset cell = last - LOCAL_ID;
            const u64 index = cell >= 0 ? INDEX(plane, cell, c) : (u64)OUTPUTS;
            const uint target = index < (u64)OUTPUTS && index - first < SLICE ? (uint)(index - first) : SLICE;
            targets[LOCAL_ID] = target;
            BARRIER();
            bool wins = target < SLICE && !(claimed[target / 32] >> target % 32 & 1);
            for (int later = 0; later < LOCAL_ID; later++) wins &= targets[later] != target;
            if (target < SLICE) store_global(ARRAY(2) + ELEMENT(plane, INPUTS, cell, c) * SIZE, SIZE, wins ? GRAD(plane, index, c) : packet_of(0));
            BARRIER();
            if (wins) atomic_or(claimed + target / 32, 1u << target % 32);
        }
    }
}

#endif
