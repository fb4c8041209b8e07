// The gradient of the ROI operators, with no float atomics. A group owns a tile of the map. It marks the boxes
// that touch the tile, and each work-item adds them up in order for CELLS_EACH cells of its own pixel.

#define CELL_BYTES (LANES * SIZE)

// The bins that may reach cells `first` to `last`. Far from the map, a position is a coarse number.
INLINE Span bins_near(Side side, int first, int last, int bins) {
    const float slack = 0.001f + (fabs(side.start) + fabs(side.length) * bins) * 1e-6f;
    const float length = fabs(side.length) < 1e-20f ? 1e-20f : side.length;
    const float a = (first - ALIGNS - slack - side.start) / length, b = (last + 1 + slack - side.start) / length;
    return span_of((int)fmin(fmax(fmin(a, b), 0.0f), (float)bins), (int)fmin(fmax(fmax(a, b) + 1.0f, 0.0f), (float)bins));
}

// How much of a bin's gradient goes to a cell along one axis. A max leaves that to its index.
INLINE float weight_of(Side side, int bin, int cell, int size) {
#if ALIGNS
    float weight = 0.0f;
    for (int number = 0; number < (SAMPLING_RATIO > 0 ? SAMPLING_RATIO : side.samples); number++) {
        const Sample s = sample_of(side, bin, number, size);
        EACH(tap, 2) weight += s.inside && s.cells[tap] == cell ? s.weights[tap] : 0.0f;
    }
    return weight / max(side.samples, 1);
#else
    return 1.0f;
#endif
}

INLINE void add_box(const Args args, GLOBAL const uchar* grads, GLOBAL const uchar* indices, int box, Side rows, Side columns,
                    int cell, int h, int w, float* totals) {
    const Span down = bins_near(rows, h, h, BIN_ROWS), across = bins_near(columns, w, w, BIN_COLUMNS);
    ROLLED for (int i = down.first; i < down.first + down.taps && across.taps; i++) {
        const float row_weight = weight_of(rows, i, h, HEIGHT);
        ROLLED for (int j = across.first; j < across.first + across.taps && row_weight != 0; j++) {
            const float weight = row_weight * weight_of(columns, j, w, WIDTH);
            if (weight != 0) EACH(k, CELLS_EACH) {
                const offset at = AT(SRC, box, min(cell + k * CELLS_TOGETHER, CELLS_ACROSS - 1) * LANES, i, j);
                const Packet grad = load_global(grads + at, CELL_BYTES);
                const Packet index = ALIGNS ? packet_of(0) : load_global(indices + at * (4 / SIZE), 4 * LANES);
                EACH(lane, LANES) {
                    const bool taken = ALIGNS || index.w[lane % 4] == (uint)h * WIDTH + w;
                    if (taken) totals[k * LANES + lane] = fma(to_float(get(grad, lane, SIZE)), weight, totals[k * LANES + lane]);
                }
            }
        }
    }
}

KERNEL(NAME) {
    SHARED Side sides[WORK_GROUP][2];
    SHARED uint marks[(WORK_GROUP + 31) / 32];
    count group = GROUP_ID, item = LOCAL_ID;
    const int cell = take(&group, CELL_GROUPS) * CELLS_TOGETHER * CELLS_EACH + take(&item, CELLS_TOGETHER);
    const int left = take(&group, TILES_ACROSS) * TILE_W, top = take(&group, TILES_DOWN) * TILE_H, image = (int)group;
    const int w = left + take(&item, TILE_W), h = top + (int)item;
    float totals[CELLS_EACH * LANES];
    EACH(i, CELLS_EACH * LANES) totals[i] = 0.0f;

    for (int first = 0; first < BOXES; first += WORK_GROUP) {
        BARRIER();
        if (LOCAL_ID * 32 < WORK_GROUP) marks[LOCAL_ID] = 0;
        BARRIER();
        if (first + LOCAL_ID < BOXES) {
            const Box box = read_box(args, ARRAY(1), status, first + LOCAL_ID);
            if (box.image == image) {
                const Side rows = side_of(args, box.y1, box.y2, BIN_ROWS), columns = side_of(args, box.x1, box.x2, BIN_COLUMNS);
                sides[LOCAL_ID][0] = rows, sides[LOCAL_ID][1] = columns;
                if (bins_near(rows, top, top + TILE_H - 1, BIN_ROWS).taps && bins_near(columns, left, left + TILE_W - 1, BIN_COLUMNS).taps) {
                    atomic_or(marks + LOCAL_ID / 32, 0x80000000u >> LOCAL_ID % 32);
                }
            }
        }
        BARRIER();
        ROLLED for (int word = 0; word * 32 < WORK_GROUP; word++) {
            for (uint waiting = marks[word]; waiting; waiting ^= 0x80000000u >> clz(waiting)) {
                const int slot = word * 32 + clz(waiting);
                add_box(args, ARRAY(0), ARRAY(2), first + slot, sides[slot][0], sides[slot][1], cell, h, w, totals);
            }
        }
    }

    EACH(k, CELLS_EACH) if (h < HEIGHT && w < WIDTH && cell + k * CELLS_TOGETHER < CELLS_ACROSS) {
        Packet result = packet_of(0);
        EACH(lane, LANES) put(&result, lane, SIZE, from_float(totals[k * LANES + lane]));
        store_global((ALIGNS ? ARRAY(2) : ARRAY(3)) + AT(DST, image, (cell + k * CELLS_TOGETHER) * LANES, h, w), CELL_BYTES, result);
    }
}
