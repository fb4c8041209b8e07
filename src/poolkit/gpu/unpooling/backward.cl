// The gradient of max unpooling: each input takes that of its output cell, unless a later input overwrote it.
//
// The gather kernel looks for such inputs among the windows that cover the cell. If an index lies outside its
// own window it raises IRREGULAR, and the ordered kernel, which otherwise returns at once, redoes the work.

#define INPUTS ((offset)SLICE_OUT * ROW_OUT * COLUMN_OUT)
#define OUTPUTS ((offset)SLICE_SIZE * ROW_SIZE * COLUMN_SIZE)
#define ELEMENT(plane, cells, cell, c) (((offset)(plane) * (cells) + (offset)(cell)) * PIXEL + (c))
#define INDEX(plane, cell, c) (*(GLOBAL const u64*)(ARRAY(1) + ELEMENT(plane, INPUTS, cell, c) * 8))
#define GRAD(plane, index, c) load_global(ARRAY(0) + ELEMENT(plane, OUTPUTS, index, c) * SIZE, SIZE)

#if GATHER

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    count plane = GLOBAL_ID;
    const int c = take(&plane, PIXEL), iw = take(&plane, COLUMN_OUT), ih = take(&plane, ROW_OUT), id = take(&plane, SLICE_OUT);
    const offset own = ((offset)id * ROW_OUT + ih) * COLUMN_OUT + iw;
    const u64 index = INDEX(plane, own, c);
    Packet result = packet_of(0);
    if (index < (u64)OUTPUTS) {
        count d = (count)index;
        const int w = take(&d, COLUMN_SIZE), h = take(&d, ROW_SIZE);
        const Span slices = COVERING(SLICE, (int)d), rows = COVERING(ROW, h), columns = COVERING(COLUMN, w);
#define HOLDS(span, i) ((i) >= span.first && (i) < span.first + span.taps)
        if (!HOLDS(slices, id) || !HOLDS(rows, ih) || !HOLDS(columns, iw)) RAISE(IRREGULAR);
        result = GRAD(plane, index, c);
        for (int k = 0; k < slices.taps; k++) for (int i = 0; i < rows.taps; i++) for (int j = 0; j < columns.taps; j++) {
            const offset other = ((offset)(slices.first + k) * ROW_OUT + rows.first + i) * COLUMN_OUT + columns.first + j;
            if (other > own && INDEX(plane, other, c) == index) result = packet_of(0);
        }
    }
    store_global(ARRAY(2) + (offset)GLOBAL_ID * SIZE, SIZE, result);
}

#else

// A group takes a SHARE of one plane's output cells, with a bit for each that a later input has claimed.
KERNEL(NAME) {
    SHARED uint claimed[SHARE / 32], targets[WORK_GROUP];
    // Another stream can raise the flag at any time, so one work-item decides for its group.
    if (LOCAL_ID == 0) targets[0] = IS_RAISED(IRREGULAR);
    BARRIER();
    const count items = targets[0] ? (count)ITEMS : 0;
    for (count item = GROUP_ID; item < items; item += GROUPS) {
        count plane = item;
        const u64 first = (u64)take(&plane, SLICES) * SHARE;
        const int c = take(&plane, PIXEL);
        BARRIER();
        for (int i = LOCAL_ID; i < SHARE / 32; i += WORK_GROUP) claimed[i] = 0;
        for (offset last = INPUTS - 1; last >= 0; last -= WORK_GROUP) {
            const offset cell = last - LOCAL_ID;
            const u64 index = cell >= 0 ? INDEX(plane, cell, c) : (u64)OUTPUTS;
            const uint target = index < (u64)OUTPUTS && index - first < SHARE ? (uint)(index - first) : SHARE;
            targets[LOCAL_ID] = target;
            BARRIER();
            bool wins = target < SHARE && !(claimed[target / 32] >> target % 32 & 1);
            for (int later = 0; later < LOCAL_ID; later++) wins &= targets[later] != target;
            if (target < SHARE) store_global(ARRAY(2) + ELEMENT(plane, INPUTS, cell, c) * SIZE, SIZE, wins ? GRAD(plane, index, c) : packet_of(0));
            BARRIER();
            if (wins) atomic_or(claimed + target / 32, 1u << target % 32);
        }
    }
}

#endif
