// The gradient of max unpooling: each input takes that of its output cell, unless a later input overwrote it.
//
// This kernel takes any indices. It returns at once unless pooling/backward/scatter.cl has raised IRREGULAR.

#define ELEMENT(plane, cells, cell, c) (((offset)(plane) * (cells) + (offset)(cell)) * PIXEL + (c))
#define INDEX(plane, cell, c) (*(GLOBAL const u64*)(ARRAY(IDX) + ELEMENT(plane, INPUTS, cell, c) * 8))
#define GRAD(plane, index, c) load_global(ARRAY(GRAD) + ELEMENT(plane, OUTPUTS, index, c) * SIZE, SIZE)

// A group takes a SHARE of one plane's output cells, with a bit for each that a later input has claimed.
KERNEL(NAME) {
    SHARED uint claimed[SHARE / 32], targets[WORK_GROUP];
    // Another stream can raise the flag at any time, so one work-item decides for its group.
    if (LOCAL_ID == 0) targets[0] = ALONE || IS_RAISED(IRREGULAR);
    BARRIER();
    const count items = targets[0] ? (count)ITEMS : 0;
    for (count item = GROUP_ID; item < items; item += GROUPS) {
        count plane = item;
        const u64 first = (u64)take(&plane, SHARES) * SHARE;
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
            const bool is_invalid = cell >= 0 && !first && index >= (u64)OUTPUTS;
            if (target < SHARE || is_invalid) store_global(ARRAY(DST) + ELEMENT(plane, INPUTS, cell, c) * SIZE, SIZE, wins ? GRAD(plane, index, c) : packet_of(0));
            BARRIER();
            if (wins) atomic_or(claimed + target / 32, 1u << target % 32);
        }
    }
}
