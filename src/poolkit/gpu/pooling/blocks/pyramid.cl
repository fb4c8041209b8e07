// Some levels of a pyramid of sums or means. A work-item takes one block of the coarsest, and has all the finer
// blocks in it as its parts. A launch that is not the last WRITES_TOTALS for the next, which READS_TOTALS.

#define TO_THE(base, power) ((power) == 0 ? 1 : (power) == 1 ? (base) : (power) == 2 ? (base) * (base) : (base) * (base) * (base))
#define PARTS TO_THE(BLOCK_CELLS, DEPTH - 1)
#define OF_LEVEL(first, second, third) (level == 0 ? first : level == 1 ? second : third)
// The total that is kept some bytes after `start`. Rusticl crashes unless it is indexed as one of an array.
#define KEPT_TOTAL(start, bytes) ((GLOBAL Total*)(ARRAY(WORKSPACE) + (start)))[(bytes) / (offset)sizeof(Total)]

INLINE Total total_at(OPERANDS, Tap tap, Packet cells, int k) {
    if (!tap.exists) return identity();
    if (READS_TOTALS) return KEPT_TOTAL(READ_AT, tap.cells);
    return IS_MASKED(tap) ? identity() : lift(args, single(cells, k, SIZE), 0);
}

INLINE Packet cells_at(OPERANDS, Tap tap) {
    return tap.exists && !READS_TOTALS ? load_cells(WITH_OPERANDS, tap, PACKET_CELLS * SIZE) : packet_of(0);
}

INLINE Total lone_total(OPERANDS, Tap tap) { return total_at(WITH_OPERANDS, tap, cells_at(WITH_OPERANDS, tap), 0); }

// Parts are numbered as taps are. This is the part that holds one of those `depth` levels below the block.
INLINE int holder_of(const Args args, int part, int depth) {
    int holder = 0, step = 1;
    EACH(i, REDUCED_AXES) {
        const int a = REDUCED_AXIS(i);
        holder += part % TO_THE(ALONG(SIDE), depth) / ALONG(SIDE) * step;
        part /= TO_THE(ALONG(SIDE), depth);
        step *= TO_THE(ALONG(SIDE), depth - 1);
    }
    return holder;
}

INLINE void store_part(OPERANDS, GLOBAL u64* receipt, Window block, int level, int part, Total total, bool is_whole) {
    EACH(i, REDUCED_AXES) {
        const int a = REDUCED_AXIS(i), parts = TO_THE(ALONG(SIDE), DEPTH - 1 - level);
        block.x[a] = block.x[a] * parts + part % parts;
        part /= parts;
        if (!is_whole && block.x[a] * TO_THE(ALONG(SIDE), level + 1) >= ALONG_SIZE) return;
    }
    offset at = 0;
    EACH(a, AXES) at += block.x[a] * OF_LEVEL(ALONG(FINEST), ALONG(MIDDLE), ALONG(COARSEST));
    const Packet results = finish(args, total, 1, 1);
    store_global(OF_LEVEL(TO_FINEST, TO_MIDDLE, TO_COARSEST) + at, RESULT_SIZE, results);
#if MAY_OVERFLOW || MAY_HIT_MARK
    if (has_failed(args, total, 1, results)) REPORT(BAD_RESULT, 0);
#endif
}

INLINE void do_block(OPERANDS, GLOBAL u64* receipt, Window block, bool is_whole) {
#if IS_UNROLLED
    Total totals[DEPTH][PARTS];
    EACH(level, DEPTH) EACH(part, PARTS) totals[level][part] = identity();
    EACH(load, PARTS * BLOCK_CELLS / PACKET_CELLS) {
        Tap tap = tap_of(args, block, load * PACKET_CELLS, false);
        tap.exists |= is_whole;
        const Packet cells = cells_at(WITH_OPERANDS, tap);
        EACH(k, PACKET_CELLS) {
            const int part = holder_of(args, load * PACKET_CELLS + k, DEPTH);
            totals[0][part] = combine(totals[0][part], total_at(WITH_OPERANDS, tap, cells, k));
        }
    }
#else
    Total totals[1][1];
    FOLD(totals[0][0], t, BLOCK_CELLS, lone_total(WITH_OPERANDS, tap_of(args, block, t, false)))
#endif
    EACH(level, DEPTH) EACH(part, PARTS) {
        if (part >= TO_THE(BLOCK_CELLS, DEPTH - 1 - level)) continue;
        store_part(WITH_OPERANDS, receipt, block, level, part, totals[level][part], is_whole);
        if (level == DEPTH - 1) continue;
        const int holder = holder_of(args, part, DEPTH - 1 - level);
        totals[level + 1][holder] = combine(totals[level + 1][holder], totals[level][part]);
    }
    if (WRITES_TOTALS) KEPT_TOTAL(WRITE_AT, result_offset(args, block)) = totals[DEPTH - 1][0];
}

// A whole block has code of its own, which tests no cell and divides by constants.
KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    const Window block = window_of(args, GLOBAL_ID);
    bool is_whole = IS_UNROLLED && !READS_TOTALS;
    EACH(a, AXES) is_whole &= !ALONG(IS_REDUCED) || (block.x[a] + 1) * ALONG_KERNEL <= ALONG_SIZE;
    if (!CLIPS || is_whole) do_block(WITH_OPERANDS, receipt, block, true);
    else do_block(WITH_OPERANDS, receipt, block, false);
}
