// A gradient by gathering. A work-item writes LANES adjacent elements.

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    const offset at = (offset)GLOBAL_ID * LANES, left = ELEMENTS - at;
    count plane = at;
    int c = TAKE(&plane, PIXEL);
    Point cell;
    cell.w = TAKE(&plane, COLUMN_SIZE);
    cell.h = RANK > 1 ? TAKE(&plane, ROW_SIZE) : 0;
    cell.d = RANK > 2 ? TAKE(&plane, SLICE_SIZE) : 0;
    Packet cells = packet_of(0), results = packet_of(0);
#ifdef OPERAND_CELLS
    cells = load_ragged(ARRAY(CELLS) + at * SIZE, LANES, SIZE, left);
#endif
    EACH(first, LANES / SHARING) {
        float x[SHARING], totals[SHARING];
        EACH(lane, SHARING) x[lane] = to_float(get(cells, first * SHARING + lane, SIZE));
        gather_cell(WITH_OPERANDS, plane, c, cell, x, totals);
        EACH(lane, SHARING) put(&results, first * SHARING + lane, SIZE, from_float(totals[lane]));
        // Past the last element, that one is repeated.
        if ((first + 1) * SHARING < left) c += SHARING;
        if (c == PIXEL) c = 0, cell.w++;
        if (cell.w == COLUMN_SIZE) cell.w = 0, cell.h++;
        if (cell.h == ROW_SIZE) cell.h = 0, cell.d++;
        if (cell.d == SLICE_SIZE) cell.d = 0, plane++;
    }
    store_ragged(ARRAY(DST) + at * SIZE, LANES, SIZE, 0, (int)min(left, (offset)LANES), results);
}
