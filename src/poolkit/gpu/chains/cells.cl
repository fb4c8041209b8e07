// A chain's pass over all its cells. It MEASURES them, or finds their terms, which it ADDS up or turns into the
// gradient that it STORES. It GATHERS what the pool routes to a cell, or else finds that in DST.
// Behind a max most terms are zero, so a pass that only adds FOLLOWS the windows' indices to the others.
//
// A place is LANES adjacent elements. A work-item keeps to the same channels, and a group takes a SHARE of their
// places. Its work-items stand in rows that are ACROSS wide, and the rows take the places in turn.

typedef struct {
    offset at;  // In elements.
    float x[LANES], routed[LANES];
} Place;

INLINE void load_floats(GLOBAL const uchar* array, offset at, float* values) {
    const Packet p = load_global(array + at * SIZE, LANES * SIZE);
    EACH(i, LANES) values[i] = to_float(get(p, i, SIZE));
}

#if FOLLOWS
// The cell that a window's index names. One that no forward pass gave still stays within the plane.
INLINE float named_cell(OPERANDS, count plane, int c, Point window, uint index) {
    const Point corner = corner_of(args, window);
    const Point tap = point_numbered(index, ROW_KERNEL, COLUMN_KERNEL);
    const uint row = (uint)(corner.d + tap.d * SLICE_DILATION) * ROW_SIZE + (corner.h + tap.h * ROW_DILATION);
    const uint cell = row * COLUMN_SIZE + (corner.w + tap.w * COLUMN_DILATION);
    const uint cells = SLICE_SIZE * ROW_SIZE * COLUMN_SIZE;
    return to_float(load_global(ARRAY(X) + ((plane * cells + min(cell, cells - 1)) * PIXEL + c) * SIZE, SIZE).w[0]);
}
#endif

INLINE Place load_place(OPERANDS, count number, int c) {
    count n = number;
    const int within = TAKE(&n, PLANE);
    const count plane = CHANNELS_LAST ? n : n * CHANNELS + c;
    Place place = {(offset)(CHANNELS_LAST ? number * CHANNELS + c : (plane * PLANE + within) * LANES), {0.0f}, {0.0f}};
#if FOLLOWS
    load_floats(ARRAY(SRC), place.at, place.routed);
    const Packet indices = load_global(ARRAY(IDX) + place.at * INDICES, LANES * INDICES);
#else
    load_floats(ARRAY(X), place.at, place.x);
    if (!MEASURES && !GATHERS) load_floats(ARRAY(DST), place.at, place.routed);
#endif

#if GATHERS || FOLLOWS
    const int channel = CHANNELS_LAST ? c : 0;
    count rest = within * (LANES / OWN);
    Point p;
    p.w = RANK > 1 ? TAKE(&rest, WIDTH) : (int)rest;
    p.h = RANK > 2 ? TAKE(&rest, HEIGHT) : RANK > 1 ? (int)rest : 0;
    p.d = RANK > 2 ? (int)rest : 0;
    EACH(i, LANES / OWN) {
#if GATHERS
        gather_cell(WITH_OPERANDS, plane, channel, p, place.x, place.routed + i * OWN);
#else
        EACH(lane, OWN) place.x[i * OWN + lane] = named_cell(WITH_OPERANDS, plane, channel + lane, p, get(indices, i * OWN + lane, INDICES));
#endif
        p.w++;
        if (WIDTH % LANES && p.w == WIDTH) p.w = 0, p.h++;
        if (WIDTH % LANES && RANK > 2 && p.h == HEIGHT) p.h = 0, p.d++;
    }
#endif
    return place;
}

INLINE Sums do_places(OPERANDS, count first, count stop, int c) {
    Sums sums = {0.0f, {0.0f}, {0.0f}};
    Norm norm = norm_of(WITH_OPERANDS, c);
    float slant[OWN], level[OWN];
#if CORRECTS
    load_entries(args, ARRAY(SUMS), ROW_OF_SLANT, c, slant);
    load_entries(args, ARRAY(SUMS), ROW_OF_LEVEL, c, level);
#endif
    // Moments are taken about a work-item's first cell, so that a large mean costs them no digits.
    if (MEASURES) EACH(i, OWN) norm.mean[i] = load_place(WITH_OPERANDS, first, c).x[i];

    ROLLED for (count start = first; start < stop; start += BATCH * DOWN) {
        const count ahead = start + 2 * BATCH * DOWN;
        if (PREFETCHES) EACH(k, BATCH) if (ahead + k * DOWN < stop) fetch_early(ARRAY(X) + ((ahead + k * DOWN) * CHANNELS + c) * SIZE);
        // A BATCH of loads is in flight before any is used.
        Place places[BATCH];
        EACH(k, BATCH) places[k] = load_place(WITH_OPERANDS, start + k * DOWN < stop ? start + k * DOWN : start, c);
        EACH(k, BATCH) if (start + k * DOWN < stop) {
            Packet gradient = packet_of(0);
            EACH(lane, LANES) {
                const int i = lane % OWN;
                const float x = places[k].x[lane];
                const float distance = x - norm.mean[i];
                const float term = MEASURES ? distance : activated(args, norm, i, x, places[k].routed[lane]).term;
                sums.first[i] += term;
                sums.second[i] = fma(term, distance, sums.second[i]);
                const float correction = CORRECTS ? fma(distance, slant[i], level[i]) : -0.0f;
                put(&gradient, lane, SIZE, from_float(NORMALISES ? fma(term, norm.scale[i], correction) : term));
            }
            sums.cells += LANES / OWN;
            if (STORES) store_global(ARRAY(DST) + places[k].at * SIZE, LANES * SIZE, gradient);
        }
    }
    if (MEASURES) EACH(i, OWN) {
        const float distance = sums.first[i] / sums.cells;
        sums.second[i] = fma(-distance, sums.first[i], sums.second[i]);
        sums.first[i] = norm.mean[i] + distance;
    }
    return sums;
}

KERNEL(NAME) {
    count part = GROUP_ID;
    count row = LOCAL_ID;
    const int tile = TAKE(&part, TILES);
    // A pass that only reads goes backwards. So it starts on what is still in the cache, as does the next.
    if (!STORES) part = PARTS - 1 - part;
    const int c = (tile * ACROSS + TAKE(&row, ACROSS)) * OWN;
    const count first = part * SHARE + row;
    const count stop = min((part + 1) * SHARE, (count)PLACES);
    Sums sums = {0.0f, {0.0f}, {0.0f}};
    if (row < (count)DOWN && c < CHANNELS && first < stop) sums = do_places(WITH_OPERANDS, first, stop, c);
#if ADDS
    SHARED Sums every[WORK_GROUP];
    sums = column_sums(every, sums, (int)row, DOWN, ACROSS);
    if (row == 0 && c < CHANNELS) EACH(i, OWN) {
        const Part found = {sums.cells, sums.first[i], sums.second[i]};
        PART_OF(c + i, part) = found;
    }
#endif
}
