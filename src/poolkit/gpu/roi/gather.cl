// The gradient of a mean over upright bins. Its weights are separable, so a unit of bins adds the product
//
//   row weights (TILE_H x UNIT_ROWS) * gradients (UNIT_ROWS x UNIT_COLUMNS) * column weights (UNIT_COLUMNS x TILE_W)
//
// to the tile. The group works out the weights of BATCH units at a time, once for all its channels. A work-item
// keeps the totals of one cell of channels down a strip of STRIP rows. TEAMS copies of those take turns at the units.

#define STRIP 8
#define TEAM (WORK_GROUP / TEAMS)

// A work-item loads this many columns of a unit at once, to wait for them together.
#define AT_ONCE (UNIT_COLUMNS < 8 ? 1 : 2)

// Only a bin with a weight may count, since 0 * infinity is NaN. Each row of bins has a bit for each strip where it has one.
typedef struct __attribute__((aligned(16))) {
    float rows[UNIT_ROWS][TILE_H], columns[UNIT_COLUMNS][TILE_W];
    uint strips[UNIT_ROWS];
    offset first;
} Weights;

// Add how much of a bin's gradient goes to each of so many cells along one axis. Returns the strips that get any.
INLINE uint spread(Side side, int bin, int bins, int size, int first, int cells, float scale, LOCAL float* weights) {
    uint strips = 0;
#if ALIGNS
    Span near = span_of(0, SAMPLES(side));
    const float per_sample = 1.0f / max(SAMPLES(side), 1);
    if (SAMPLES(side) > 4) {
        const float start = side.start + bin * side.length;
        near = steps_within(start, side.length * per_sample, SAMPLES(side), first - 1.0f, (float)(first + cells), reach_of(side, bins));
    }
    for (int k = 0; k < near.taps; k++) {
        const Sample s = sample_at(position_of(side, bin, near.first + k), size);
        EACH(tap, 2) {
            const uint at = s.cells[tap] - first;
            if (s.inside && at < (uint)cells) weights[at] += s.weights[tap] * (per_sample * scale), strips |= 1u << at / STRIP;
        }
    }
#else
    const Span all = cells_of(side, bin, bins, size), near = overlap(all, first, cells);
    for (int at = near.first - first; at < near.first - first + near.taps; at++) {
        weights[at] = scale / all.taps, strips |= 1u << at / STRIP;
    }
#endif
    return strips;
}

// The weights of one of a unit's rows of bins, or past those of one of its columns.
INLINE void weigh(const Args args, Tile tile, LOCAL const List* list, int first_turn, uint number, int line, LOCAL Weights* weights) {
    const Unit unit = unit_at(list, number);
    LOCAL const Box* box = &list->bins[unit.slot].box;
    const bool is_row = line < UNIT_ROWS;
    const int k = is_row ? line : line - UNIT_ROWS, cells = is_row ? TILE_H : TILE_W;
    const Span bins = is_row ? unit.rows : unit.columns;
    LOCAL float* own = is_row ? weights->rows[k] : weights->columns[k];
    for (int at = 0; at < cells; at += 4) store_local((LOCAL uchar*)(own + at), 16, packet_of(0));
    float depth = 1.0f;
#if RANK == 3
    if (is_row) spread(box->slices, unit.slice, BIN_SLICES, DEPTH, tile.corner.d, 1, 1.0f, own), depth = own[0], own[0] = 0.0f;
#endif
    uint strips = 0;
    if (k < bins.taps) {
        strips = spread(*(is_row ? &box->rows : &box->columns), bins.first + k, is_row ? BIN_ROWS : BIN_COLUMNS,
                        is_row ? HEIGHT : WIDTH, is_row ? tile.corner.h : tile.corner.w, cells, depth, own);
    }
    if (is_row) weights->strips[k] = strips;
    const Point bin = point_of(unit.slice, unit.rows.first, unit.columns.first);
    if (line == 0) weights->first = AT_3D(SRC, box_at(args, tile, first_turn + unit.slot), 0, bin);
}

INLINE void add_unit(const Args args, GLOBAL const uchar* grads, LOCAL const Weights* weights, int top, int x,
                     float totals[STRIP][LANES]) {
    uint rows = 0, columns = 0;
    EACH(i, UNIT_ROWS) rows |= (weights->strips[i] >> top / STRIP & 1) << i;
    EACH(j, UNIT_COLUMNS) columns |= (uint)(weights->columns[j][x] != 0) << j;
    if (!rows || !columns) return;
    float sums[UNIT_ROWS][LANES];
    EACH(i, UNIT_ROWS) EACH(lane, LANES) sums[i][lane] = 0.0f;
    ROLLED while (columns) {
        float shares[AT_ONCE];
        Packet cells[AT_ONCE][UNIT_ROWS];
        EACH(k, AT_ONCE) {
            const int j = 31 - clz(columns | 1);
            GLOBAL const uchar* column = grads + (weights->first + AT(SRC, 0, 0, 0, j));
            EACH(i, UNIT_ROWS) cells[k][i] = columns && (rows >> i & 1) ? load_cell(args, column + AT(SRC, 0, 0, i, 0)) : packet_of(0);
            shares[k] = weights->columns[j][x], columns &= ~(1u << j);
        }
        EACH(k, AT_ONCE) EACH(i, UNIT_ROWS) EACH(lane, LANES) {
            sums[i][lane] = fma(to_float(get(cells[k][i], lane, SIZE)), shares[k], sums[i][lane]);
        }
    }
    EACH(i, UNIT_ROWS) if (rows >> i & 1) EACH(four, STRIP / 4) {
        const Packet shares = load_local((LOCAL const uchar*)(weights->rows[i] + top + 4 * four), 16);
        EACH(y, 4) if (shares.w[y]) EACH(lane, LANES) {
            totals[4 * four + y][lane] = fma(sums[i][lane], as_float(shares.w[y]), totals[4 * four + y][lane]);
        }
    }
}

// Every `step`-th of a strip's rows, from `first`.
INLINE void store_strip(const Args args, GLOBAL uchar* to, Tile tile, offset at, int height, int first, int step,
                        float totals[STRIP][LANES]) {
    EACH(y, STRIP) if (y < height && y % step == first) {
        Packet result = packet_of(0);
        EACH(lane, LANES) {
            if (HAS_SHARES) store_total(args, to, tile, at + LANE_AT(DST, lane) + (offset)y * DST_H, totals[y][lane]);
            put(&result, lane, SIZE, from_float(totals[y][lane]));
        }
        const bool is_there = CLEARED && !(result.w[0] | result.w[1] | result.w[2] | result.w[3]);
        if (!HAS_SHARES && !is_there) store_cell(args, to + (at + (offset)y * DST_H), result);
    }
}

KERNEL(NAME) {
    SHARED List list;
    SHARED union { Weights weights[BATCH]; float totals[TEAMS > 1 ? STRIP : 1][WORK_GROUP]; } room;
    const Tile tile = own_tile(args);
    count rest = LOCAL_ID;
    int cell = CHANNELS_LAST ? take(&rest, BLOCK) : 0;
    const int x = take(&rest, TILE_W);
    cell = tile.block * BLOCK + (CHANNELS_LAST ? cell : take(&rest, BLOCK));
    const int top = take(&rest, TILE_H / STRIP) * STRIP, team = (int)rest, c = CHANNEL_OF(cell);
    const Point corner = point_of(tile.corner.d, tile.corner.h + top, tile.corner.w + x);
    const int height = cell < CELLS && corner.w < WIDTH ? min(HEIGHT - corner.h, STRIP) : 0;
    const offset at = height > 0 ? AT_3D(DST, tile.image, c, corner) + (offset)tile.plane * DST_BIN : 0;
    float totals[STRIP][LANES];
    EACH(y, STRIP) EACH(lane, LANES) totals[y][lane] = 0.0f;

    const Span turns = busy_turns(args, ARRAY(1), tile, &list);
    if (EXITS_EARLY(!turns.taps)) {
        if (!CLEARED) store_strip(args, TOTALS, tile, at, height, team, TEAMS, totals);
        return;
    }
    // Loops with barriers run at least once, or PoCL takes minutes to compile them.
    int turn = turns.first;
    do {
        const uint units = list_boxes(args, ARRAY(1), tile, turn, turns.first + turns.taps, &list);
        uint done = 0;
        do {
            const int batch = (int)min(units - done, (uint)BATCH);
            ROLLED for (int item = LOCAL_ID; item < batch * (UNIT_ROWS + UNIT_COLUMNS); item += WORK_GROUP) {
                const int k = item / (UNIT_ROWS + UNIT_COLUMNS);
                weigh(args, tile, &list, turn, done + k, item % (UNIT_ROWS + UNIT_COLUMNS), room.weights + k);
            }
            BARRIER();
            ROLLED for (int k = team; height > 0 && k < batch; k += TEAMS) {
                add_unit(args, ARRAY(0) + AT(SRC, 0, c, 0, 0), room.weights + k, top, x, totals);
            }
            BARRIER();
        } while ((done += BATCH) < units);
    } while ((turn += WORK_GROUP) < turns.first + turns.taps);

#if TEAMS == 1
    store_strip(args, TOTALS, tile, at, height, 0, 1, totals);
#else
    ROLLED for (int lane = 0; lane < LANES; lane++) {
        EACH(own, LANES) if (own == lane) EACH(y, STRIP) room.totals[y][LOCAL_ID] = totals[y][own];
        BARRIER();
        for (int y = team; y < height; y += TEAMS) {
            float total = 0.0f;
            UNROLL_8 for (int k = 0; k < TEAMS; k++) total += room.totals[y][k * TEAM + LOCAL_ID % TEAM];
            store_total(args, TOTALS, tile, at + LANE_AT(DST, lane) + (offset)y * DST_H, total);
        }
        BARRIER();
    }
#endif
}
