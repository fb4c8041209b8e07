// The gradient of the ROI operators, with no float atomics. A group owns a part of the map. It marks the boxes
// that touch that part, and adds them up in order.

#define CELL_BYTES (LANES * SIZE)

// The bins that may reach cells `first` to `last`. Far from the map, a position is a coarse number.
INLINE Span bins_near(Side side, int first, int last, int bins) {
    const float slack = 0.001f + (fabs(side.start) + fabs(side.length) * bins) * 1e-6f;
    const float length = fabs(side.length) < 1e-20f ? 1e-20f : side.length;
    const float a = (first - ALIGNS - slack - side.start) / length, b = (last + 1 + slack - side.start) / length;
    return span_of((int)fmin(fmax(fmin(a, b), 0.0f), (float)bins), (int)fmin(fmax(fmax(a, b) + 1.0f, 0.0f), (float)bins));
}

// Of the WORK_GROUP boxes from `first`, mark those of an image that touch some rows and columns.
INLINE void mark_boxes(const Args args, GLOBAL const uchar* boxes, GLOBAL uint* status, int first, int image, Span down, Span across,
                       LOCAL uint* marks, LOCAL Side* sides) {
    BARRIER();
    if (LOCAL_ID * 32 < WORK_GROUP) marks[LOCAL_ID] = 0;
    BARRIER();
    if (first + LOCAL_ID < BOXES) {
        const Box box = read_box(args, boxes, status, first + LOCAL_ID);
        if (box.image == image) {
            const Side rows = side_of(args, box.y1, box.y2, BIN_ROWS), columns = side_of(args, box.x1, box.x2, BIN_COLUMNS);
            sides[2 * LOCAL_ID] = rows, sides[2 * LOCAL_ID + 1] = columns;
            const bool touches = bins_near(rows, down.first, down.first + down.taps - 1, BIN_ROWS).taps &&
                                 bins_near(columns, across.first, across.first + across.taps - 1, BIN_COLUMNS).taps;
            if (touches) atomic_or(marks + LOCAL_ID / 32, 0x80000000u >> LOCAL_ID % 32);
        }
    }
    BARRIER();
}

#define EACH_MARKED(slot)                                                                        \
    ROLLED for (int word = 0; word * 32 < WORK_GROUP; word++)                                    \
        for (uint waiting = marks[word], slot; slot = word * 32 + clz(waiting), waiting; waiting ^= 0x80000000u >> slot % 32)

#if PLANES

// Max pooling of small channels-first maps. The part is a few whole planes in local memory, and a work-item
// follows one bin's index into them. Bins that are far enough apart never share a cell, so they go together.
INLINE int period_of(Side side, int bins) {
    const bool is_coarse = fabs(side.start) + side.length * bins > 1e6f;
    return is_coarse ? bins : (int)fmin(ceil(1.001f / side.length) + 1.0f, (float)bins);
}

KERNEL(NAME) {
    SHARED Side sides[2 * WORK_GROUP];
    SHARED uint marks[(WORK_GROUP + 31) / 32];
    SHARED float totals[PLANES * PLANE_CAPACITY];
    count group = GROUP_ID, item = LOCAL_ID;
    const int c = min(take(&group, CELL_GROUPS) * PLANES, CELLS_ACROSS - PLANES), image = (int)group, cells = HEIGHT * WIDTH;
    const int j = take(&item, BIN_COLUMNS), i = take(&item, BIN_ROWS), plane = (int)item;
    for (int at = LOCAL_ID; at < PLANES * cells; at += WORK_GROUP) totals[at] = 0.0f;
    for (int first = 0; first < BOXES; first += WORK_GROUP) {
        mark_boxes(args, ARRAY(1), status, first, image, span_of(0, HEIGHT), span_of(0, WIDTH), marks, sides);
        EACH_MARKED(slot) {
            const offset at = AT(SRC, first + slot, c + min(plane, PLANES - 1), i, j);
            const uint cell = load_global(ARRAY(2) + at * (4 / SIZE), 4).w[0];
            const float grad = to_float(load_global(ARRAY(0) + at, SIZE).w[0]);
            const int down = period_of(sides[2 * slot], BIN_ROWS), across = period_of(sides[2 * slot + 1], BIN_COLUMNS);
            const int own = plane < PLANES && cell < (uint)cells ? i % down * across + j % across : -1;
            ROLLED for (int turn = 0; turn < down * across; turn++) {
                if (turn == own) totals[plane * cells + cell] += grad;
                BARRIER();
            }
        }
    }
    for (int at = LOCAL_ID; at < PLANES * cells; at += WORK_GROUP) {
        store_global(ARRAY(3) + AT(DST, image, c, 0, 0) + at * SIZE, SIZE, packet_of(from_float(totals[at])));
    }
}

#else

// How much of a bin's gradient goes to a cell along one axis. A max leaves that to its index.
INLINE float weight_of(Side side, int bin, int cell, int size) {
#if ALIGNS
    float weight = 0.0f;
    for (int number = 0; number < SAMPLES(side); number++) {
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
                const Packet index = ALIGNS ? packet_of(0) : load_global(indices + at * (4 / SIZE), 4 * LANES);
                const bool wanted = ALIGNS || LANES > 1 || index.w[0] == (uint)h * WIDTH + w;
                const Packet grad = wanted ? load_global(grads + at, CELL_BYTES) : packet_of(0);
                EACH(lane, LANES) {
                    const bool taken = ALIGNS || index.w[lane % 4] == (uint)h * WIDTH + w;
                    if (taken) totals[k * LANES + lane] = fma(to_float(get(grad, lane, SIZE)), weight, totals[k * LANES + lane]);
                }
            }
        }
    }
}

// The part is a tile, and a work-item keeps the totals of CELLS_EACH cells of one pixel.
KERNEL(NAME) {
    SHARED Side sides[2 * WORK_GROUP];
    SHARED uint marks[(WORK_GROUP + 31) / 32];
    count group = GROUP_ID, item = LOCAL_ID;
    const int cell = take(&group, CELL_GROUPS) * CELLS_TOGETHER * CELLS_EACH + take(&item, CELLS_TOGETHER);
    const int left = take(&group, TILES_ACROSS) * TILE_W, top = take(&group, TILES_DOWN) * TILE_H, image = (int)group;
    const int w = left + take(&item, TILE_W), h = top + (int)item;
    float totals[CELLS_EACH * LANES];
    EACH(i, CELLS_EACH * LANES) totals[i] = 0.0f;
    for (int first = 0; first < BOXES; first += WORK_GROUP) {
        mark_boxes(args, ARRAY(1), status, first, image, span_of(top, top + TILE_H), span_of(left, left + TILE_W), marks, sides);
        EACH_MARKED(slot) add_box(args, ARRAY(0), ARRAY(2), first + slot, sides[2 * slot], sides[2 * slot + 1], cell, h, w, totals);
    }
    EACH(k, CELLS_EACH) if (h < HEIGHT && w < WIDTH && cell + k * CELLS_TOGETHER < CELLS_ACROSS) {
        Packet result = packet_of(0);
        EACH(lane, LANES) put(&result, lane, SIZE, from_float(totals[k * LANES + lane]));
        store_global((ALIGNS ? ARRAY(2) : ARRAY(3)) + AT(DST, image, (cell + k * CELLS_TOGETHER) * LANES, h, w), CELL_BYTES, result);
    }
}

#endif
