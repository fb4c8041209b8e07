// ROI max pooling and ROI align. A work-item does one bin of one box, for LANES channels.
//
// Channels-last cells are loaded whole. For a channels-first map that fits, a STAGED group transposes LANES
// planes of one image into local memory, and does those of its share of the boxes that lie on that image.
// A larger map is PATCHED, in roi/patches.cl.

#define CELL_BYTES (LANES * SIZE)

// Where a work-item finds its cells: in the map, or in a patch of it in local memory.
typedef struct {
    GLOBAL const uchar* map;
    LOCAL const uchar* patch;
    int top, left, width;
    bool is_local;
} Cells;

INLINE Cells in_map(GLOBAL const uchar* map) {
    const Cells cells = {map, 0, 0, 0, 0, false};
    return cells;
}

INLINE Cells in_patch(LOCAL const uchar* patch, int top, int left, int width) {
    const Cells cells = {0, patch, top, left, width, true};
    return cells;
}

INLINE Packet cell_at(const Args args, Cells cells, int h, int w) {
    if (cells.is_local) return load_local(cells.patch + ((h - cells.top) * cells.width + w - cells.left) * CELL_BYTES, CELL_BYTES);
    GLOBAL const uchar* from = cells.map + AT(SRC, 0, 0, h, w);
    return SRC_PACKED ? load_global(from, CELL_BYTES) : gather(from, SRC_C, LANES, SIZE);
}

#if ALIGNS

INLINE Packet mean_of(const Args args, const float* totals, Side rows, Side columns) {
    const float samples = (float)max(SAMPLES(rows) * SAMPLES(columns), 1);
    Packet p = packet_of(0);
    EACH(lane, LANES) put(&p, lane, SIZE, FLOAT ? from_float(totals[lane] * (1.0f / samples)) : requantise(args, totals[lane], samples));
    return p;
}

INLINE Packet pool_bin(const Args args, Cells map, Side rows, Side columns, int i, int j, Packet* found) {
    float totals[LANES];
    EACH(lane, LANES) totals[lane] = 0.0f;
    for (int y = 0; y < SAMPLES(rows); y++) {
        const Sample row = sample_of(rows, i, y, HEIGHT);
        for (int x = 0; row.inside && x < SAMPLES(columns); x++) {
            const Sample column = sample_of(columns, j, x, WIDTH);
            if (column.inside) EACH(tap, 4) {
                const Packet cell = cell_at(args, map, row.cells[tap / 2], column.cells[tap % 2]);
                const float weight = row.weights[tap / 2] * column.weights[tap % 2];
                EACH(lane, LANES) {
                    const float value = to_float(get(cell, lane, SIZE));
                    totals[lane] = FLOAT ? fma(value, weight, totals[lane]) : totals[lane] + multiply_rn(value - (float)ZERO_IN, weight);
                }
            }
        }
    }
    return mean_of(args, totals, rows, columns);
}

#else

INLINE Packet pool_bin(const Args args, Cells map, Side rows, Side columns, int i, int j, Packet* found) {
    const int top = bin_edge(rows, i, 0, BIN_ROWS, HEIGHT), bottom = bin_edge(rows, i, 1, BIN_ROWS, HEIGHT);
    const int left = bin_edge(columns, j, 0, BIN_COLUMNS, WIDTH), right = bin_edge(columns, j, 1, BIN_COLUMNS, WIDTH);
    Total best = top < bottom && left < right ? identity() : lift(packet_of(EVERY(ZERO_IN & MASK)), -1);
    // Two cells a step keep two loads in flight. Taking the last one twice changes nothing.
    ROLLED for (int h = top; h < bottom; h++) {
        ROLLED for (int w = left; w < right; w += 2) {
            const int next = min(w + 1, right - 1);
            const Total first = lift(cell_at(args, map, h, w), h * WIDTH + w), second = lift(cell_at(args, map, h, next), h * WIDTH + next);
            best = combine(best, combine(first, second));
        }
    }
#if INDICES
    EACH(lane, LANES) found->w[lane] = best.at[lane];
#endif
    return finish(args, best, 0, 1);
}

#endif

INLINE void store_bin(const Args args, GLOBAL uchar* to, Packet result) {
    if (DST_PACKED) store_global(to, CELL_BYTES, result);
    else scatter(to, DST_C, LANES, SIZE, result);
}

INLINE void write_bin(const Args args, Cells map, GLOBAL uchar* dst, GLOBAL uchar* indices, Side rows, Side columns,
                      int box, int c, int i, int j) {
    Packet found;
    const Packet result = pool_bin(args, map, rows, columns, i, j, &found);
    const offset at = AT(DST, box, c, i, j);
    store_bin(args, dst + at, result);
#if INDICES  // They are int32, laid out as the output is.
    if (DST_PACKED) store_global(indices + at * (4 / SIZE), 4 * LANES, found);
    else scatter(indices + at * (4 / SIZE), DST_C * (4 / SIZE), LANES, 4, found);
#endif
}

// The last cell steps back over its neighbour.
#define CHANNEL_OF(cell) (FIRST_C + min((cell) * LANES, BOX_C - LANES))

#if STAGED

KERNEL(NAME) {
    SHARED uint4 memory[MAP_CAPACITY / 16];
    SHARED Side sides[WORK_GROUP][2];
    SHARED int chosen[WORK_GROUP];
    SHARED int found;
    LOCAL uchar* map = (LOCAL uchar*)memory;
    count rest = GROUP_ID;
    const int share = take(&rest, SHARES), cell = take(&rest, CELLS_ACROSS), c = CHANNEL_OF(cell), image = (int)rest;
    for (int at = LOCAL_ID; at < HEIGHT * WIDTH; at += WORK_GROUP) {
        const Packet p = gather(ARRAY(0) + AT(SRC, image, c, at / WIDTH, at % WIDTH), SRC_C, LANES, SIZE);
        store_local(map + at * CELL_BYTES, CELL_BYTES, p);
    }
    for (offset first = share; first < BOX_N; first += WORK_GROUP * SHARES) {
        const offset own = first + LOCAL_ID * SHARES;
        if (LOCAL_ID == 0) found = 0;
        BARRIER();
        if (own < BOX_N) {
            const Box box = read_box(args, ARRAY(1), status, FIRST_N + (int)own);
            if (box.image == image) {
                const int slot = atomic_add(&found, 1);
                chosen[slot] = FIRST_N + (int)own;
                sides[slot][0] = side_of(args, box.y1, box.y2, BIN_ROWS);
                sides[slot][1] = side_of(args, box.x1, box.x2, BIN_COLUMNS);
            }
        }
        BARRIER();
        for (int item = LOCAL_ID; item < found * BOX_H * BOX_W; item += WORK_GROUP) {
            count slot = item;
            const int j = FIRST_W + take(&slot, BOX_W), i = FIRST_H + take(&slot, BOX_H);
            write_bin(args, in_patch(map, 0, 0, WIDTH), ARRAY(2), ARRAY(3), sides[slot][0], sides[slot][1], chosen[slot], c, i, j);
        }
        BARRIER();
    }
}

#elif !PATCHED

// A group takes the bins of a few cells, not the cells of a few bins, so overlapping bins meet in its cache.
// All boxes do those cells before any does the next, so overlapping boxes meet in the device's cache.
KERNEL(NAME) {
    count rest = GLOBAL_ID;
    if (rest >= (count)ITEMS) return;
    const int near = take(&rest, CELLS_TOGETHER), j = FIRST_W + take(&rest, BOX_W), i = FIRST_H + take(&rest, BOX_H);
    const int index = FIRST_N + take(&rest, BOX_N), cell = (int)rest * CELLS_TOGETHER * CELLS_EACH + near;
    const Box box = read_box(args, ARRAY(1), status, index);
    const Side rows = side_of(args, box.y1, box.y2, BIN_ROWS), columns = side_of(args, box.x1, box.x2, BIN_COLUMNS);
    ROLLED for (int k = 0; k < CELLS_EACH && cell + k * CELLS_TOGETHER < CELLS_ACROSS; k++) {
        const int c = CHANNEL_OF(cell + k * CELLS_TOGETHER);
        write_bin(args, in_map(ARRAY(0) + AT(SRC, box.image, c, 0, 0)), ARRAY(2), ARRAY(3), rows, columns, index, c, i, j);
    }
}

#endif
