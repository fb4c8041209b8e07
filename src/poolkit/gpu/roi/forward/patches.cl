// The schedule for plain ROI align on a large channels-first map. A group does one box for CELLS_EACH cells, as
// many at a time as fit in local memory. A box too large for that has more cells than its samples read, so it is
// read straight from the map.

// The cells that the samples of a side can touch. Far from the map, positions are too coarse to bound.
INLINE Span under(Side side, int bins, int size) {
    if (fabs(side.start) + fabs(side.length) * bins > 1e4f) return span_of(0, size);
    if (!SAMPLES(side)) return span_of(0, 1);
    const int last = SAMPLES(side) - 1;
    const float a = position_of(side, 0, 0), b = position_of(side, bins - 1, last), edge = (float)(size - 1);
    return span_of((int)fmin(fmax(fmin(a, b) - 0.01f, 0.0f), edge), min((int)fmin(fmax(fmax(a, b) + 0.01f, 0.0f), edge) + 2, size));
}

#if FLOAT  // A float sum may take any order, so each column is first summed down to one number for each row of bins.

#define HELD_BYTES 16
#define HELD_ROWS BIN_ROWS

INLINE void hold(const Args args, LOCAL uchar* held, GLOBAL const uchar* map, Side rows, int w, int width) {
    // Neighbouring samples mostly share rows, which are loaded once.
    int loaded[2] = {-1, -1};
    Packet taps[2] = {packet_of(0), packet_of(0)};
    UNROLL_2 for (int i = 0; i < BOX_H; i++) {
        Packet totals = packet_of(0);
        for (int y = 0; y < SAMPLES(rows); y++) {
            const Sample row = sample_at(position_of(rows, FIRST_H + i, y), HEIGHT);
            if (row.cells[0] != loaded[0]) {
                taps[0] = taps[1];
                if (row.cells[0] != loaded[1]) taps[0] = cell_at(args, in_map(map), point_of(0, row.cells[0], w));
                taps[1] = cell_at(args, in_map(map), point_of(0, row.cells[1], w));
            }
            EACH(tap, 2) {
                loaded[tap] = row.cells[tap];
                EACH(lane, LANES) if (row.inside) {
                    totals.w[lane] = as_uint(fma(to_float(get(taps[tap], lane, SIZE)), row.weights[tap], as_float(totals.w[lane])));
                }
            }
        }
        store_local(held + i * width * HELD_BYTES, HELD_BYTES, totals);
    }
}

INLINE Total reduce_held(const Args args, LOCAL const uchar* held, Span down, Span across, Box box, Point bin) {
    Total total = identity();
    for (int x = 0; x < SAMPLES(box.columns); x++) {
        const Sample column = sample_at(position_of(box.columns, bin.w, x), WIDTH);
        if (column.inside) EACH(tap, 2) {
            const int at = (bin.h - FIRST_H) * across.taps + column.cells[tap] - across.first;
            const Packet sums = load_local(held + at * HELD_BYTES, HELD_BYTES);
            EACH(lane, LANES) add_term(&total, lane, as_float(sums.w[lane]), column.weights[tap], 0);
        }
    }
    return total;
}

#else  // Integers have one order on every device, so the patch itself is held.

#define HELD_BYTES CELL_BYTES
#define HELD_ROWS down.taps

INLINE void hold(const Args args, LOCAL uchar* held, GLOBAL const uchar* map, Side rows, int w, int width) {
    const Span down = under(rows, BIN_ROWS, HEIGHT);
    UNROLL_2 for (int h = 0; h < down.taps; h++) {
        store_local(held + h * width * HELD_BYTES, HELD_BYTES, cell_at(args, in_map(map), point_of(0, down.first + h, w)));
    }
}

INLINE Total reduce_held(const Args args, LOCAL const uchar* held, Span down, Span across, Box box, Point bin) {
    return reduce_bin(args, in_patch(held, down.first, across.first, across.taps), box, bin, alone());
}

#endif

INLINE void run_cells(OPERANDS, GLOBAL const uchar* map, Row row, int index, bool marked, int first, LOCAL uchar* held) {
    const Box box = box_of(args, row);
    const Span down = under(box.rows, BIN_ROWS, HEIGHT), across = under(box.columns, BIN_COLUMNS, WIDTH);
    // The sums of a patch are plain ones, which only a few samples leave accurate.
    const bool fits = max(SAMPLES(box.rows), SAMPLES(box.columns)) <= 8 &&
                      (i64)HELD_ROWS * across.taps <= MAP_CAPACITY / HELD_BYTES &&
                      across.taps <= (i64)4 * SAMPLES(box.columns) * BIN_COLUMNS;
    const int bytes = fits ? HELD_ROWS * across.taps * HELD_BYTES : 0, together = fits ? MAP_CAPACITY / bytes : CELLS_EACH;
    const int stop = min(first + CELLS_EACH, CELLS);
    const float per_column = 1.0f / across.taps;
    for (int cell = first; cell < stop; cell += together) {
        const int cells = min(together, stop - cell);
        BARRIER();
        for (int item = LOCAL_ID; item < (fits ? cells * across.taps : 0); item += WORK_GROUP) {
            const int k = (int)((item + 0.5f) * per_column), w = item - k * across.taps;
            GLOBAL const uchar* planes = map + AT(SRC, row.image, FIRST_C + CHANNEL_OF(cell + k), 0, 0);
            hold(args, held + k * bytes + w * HELD_BYTES, planes, box.rows, across.first + w, across.taps);
        }
        BARRIER();
        for (int item = LOCAL_ID; item < cells * BOX_H * BOX_W; item += WORK_GROUP) {
            count k = item;
            const int j = FIRST_W + take(&k, BOX_W), i = FIRST_H + take(&k, BOX_H), c = FIRST_C + CHANNEL_OF(cell + (int)k);
            const Point bin = point_of(0, i, j);
            const Total total = fits ? reduce_held(args, held + k * bytes, down, across, box, bin)
                                     : reduce_bin(args, in_map(map + AT(SRC, row.image, c, 0, 0)), box, bin, alone());
            write_bin(WITH_OPERANDS, index, c, box, bin, total, marked);
        }
    }
}

KERNEL(NAME) {
    SHARED uint4 memory[MAP_CAPACITY / 16];
    count rest = GROUP_ID;
    const int index = FIRST_N + TAKE(&rest, BOX_N);
    const Row row = read_row(args, ARRAY(ROIS), index);
    const bool marked = is_marked(receipt, row, index, !rest && !LOCAL_ID);
    const int level = level_of(args, row);
    run_cells(ARRAY_ARGUMENTS, at_level(args, level), MAP_OF(level), row, index, marked, (int)rest * CELLS_EACH, (LOCAL uchar*)memory);
}
