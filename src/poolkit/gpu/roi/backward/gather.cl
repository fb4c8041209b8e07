// The gradient of a mean over upright bins. Its weights are separable, so a unit of bins adds the product
//
//   row weights (TILE_H x UNIT_ROWS) * gradients (UNIT_ROWS x UNIT_COLUMNS) * column weights (UNIT_COLUMNS x TILE_W)
//
// to the tile. The group works out the weights of BATCH units at a time, once for all its channels. A work-item
// keeps the totals of one cell of channels down a strip of STRIP rows. TEAMS copies of those take turns at the units.

// A work-item loads this many columns of a unit at once, to wait for them together.
#define AT_ONCE (UNIT_COLUMNS < 8 ? 1 : 2)
#define UNIT_WEIGHTS (UNIT_ROWS * TILE_H + UNIT_COLUMNS * TILE_W)

// A position-sensitive tile is in the planes of one bin, which is all that counts of a box.
INLINE Entry entry_for(Tile tile, LOCAL const Entry* listed) {
    Entry entry = *listed;
    if (BY_POSITION) {
        entry.rows = overlap(entry.rows, tile.block % PLANES_EACH / BIN_COLUMNS, 1);
        entry.columns = overlap(entry.columns, tile.block % BIN_COLUMNS, 1);
    }
    return entry;
}

INLINE int units_across(Entry entry) { return (entry.columns.taps + UNIT_COLUMNS - 1) / UNIT_COLUMNS; }

INLINE uint units_in(Entry entry) {
    uint units = (entry.rows.taps + UNIT_ROWS - 1) / UNIT_ROWS * units_across(entry);
#if RANK == 3
    units *= entry.slices.taps;
#endif
    return units;
}

// The list's slots in the order of their boxes, which floats need, with the number of units up to the end of each.
typedef struct { u64 keys[WORK_GROUP]; uint ends[WORK_GROUP]; int slots[WORK_GROUP]; } Order;

// Returns the units of all the boxes. A key has a box's number above its units.
INLINE uint put_in_order(Tile tile, LOCAL const List* list, int boxes, LOCAL Order* order) {
    u64 own = 0;
    if (LOCAL_ID < boxes) own = (u64)list->entries[LOCAL_ID].index << 32 | units_in(entry_for(tile, list->entries + LOCAL_ID));
    order->keys[LOCAL_ID] = own;
    order->ends[LOCAL_ID] = 0xFFFFFFFFu;
    BARRIER();
    if (LOCAL_ID < boxes) {
        uint place = 0, end = (uint)own;
        for (int k = 0; k < boxes; k++) if (order->keys[k] < own) place++, end += (uint)order->keys[k];
        order->slots[place] = LOCAL_ID;
        order->ends[place] = end;
    }
    BARRIER();
    return boxes ? order->ends[boxes - 1] : 0;
}

// Only a bin with a weight may count, since 0 * infinity is NaN. Each row of bins has a bit for each strip where it has one.
typedef struct { offset first; uint strips[UNIT_ROWS]; } Unit;

// This adds how much of a bin's gradient goes to each of so many cells along one axis. It returns the strips that get any.
INLINE uint spread(Side side, int bin, int bins, int size, int first, int cells, float scale, LOCAL float* weights) {
    uint strips = 0;
#if ALIGNS
    const Span near = samples_in(upright_shadow(side, bins, first, cells), side, span_of(bin, bin + 1));
    const float share = scale / max(SAMPLES(side), 1);
    float run[2] = {0.0f, 0.0f};
    for (int k = near.first; k < near.first + near.taps; k++) {
        const Sample s = sample_at(position_of(side, bin, k), size);
        if (s.inside) EACH(tap, 2) run[tap] += s.weights[tap];
        // Very many samples between two cells are summed in runs of 32, which keeps the sum accurate.
        const bool may_go_on = SAMPLING_RATIO > 16 && (k + 1) % 32 && k + 1 < near.first + near.taps;
        if (may_go_on && sample_at(position_of(side, bin, k + 1), size).cells[0] == s.cells[0]) continue;
        EACH(tap, 2) {
            const uint at = s.cells[tap] - first;
            if (run[tap] != 0 && at < (uint)cells) weights[at] += run[tap] * share, strips |= 1u << at / STRIP;
            run[tap] = 0.0f;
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
INLINE void weigh(const Args args, Tile tile, LOCAL const List* list, LOCAL const Order* order, uint number, int line,
                  LOCAL Unit* unit, LOCAL float* weights) {
    int place = 0;
    UNROLL for (int step = WORK_GROUP / 2; step; step /= 2) place += order->ends[place + step - 1] <= number ? step : 0;
    const Entry entry = entry_for(tile, list->entries + order->slots[place]);
    count rest = number - (place ? order->ends[place - 1] : 0);
    Point corner = point_of(0, entry.rows.first, entry.columns.first);
    if (UNIT_COLUMNS < BIN_COLUMNS && !BY_POSITION) corner.w += take(&rest, units_across(entry)) * UNIT_COLUMNS;
#if RANK == 3
    corner.d = entry.slices.first + take(&rest, entry.slices.taps);
#endif
    corner.h += (int)rest * UNIT_ROWS;
    if (line == 0) unit->first = AT_3D(SRC, entry.index, 0, corner);

    const bool is_row = line < UNIT_ROWS;
    const int k = is_row ? line : line - UNIT_ROWS, cells = is_row ? TILE_H : TILE_W;
    LOCAL float* own = weights + (is_row ? 0 : UNIT_ROWS * TILE_H) + k * cells;
    for (int at = 0; at < cells; at += 4) store_local((LOCAL uchar*)(own + at), 16, packet_of(0));
    float depth = 1.0f;
#if RANK == 3
    if (is_row) spread(entry.box.slices, corner.d, BIN_SLICES, DEPTH, tile.corner.d, 1, 1.0f, own), depth = own[0], own[0] = 0.0f;
#endif
    const Span bins = is_row ? entry.rows : entry.columns;
    const int bin = (is_row ? corner.h : corner.w) + k;
    uint strips = 0;
    if (bin < bins.first + bins.taps) {
        strips = spread(is_row ? entry.box.rows : entry.box.columns, bin, is_row ? BIN_ROWS : BIN_COLUMNS,
                        is_row ? HEIGHT : WIDTH, is_row ? tile.corner.h : tile.corner.w, cells, depth, own);
    }
    if (is_row) unit->strips[k] = strips;
}

INLINE void add_unit(const Args args, GLOBAL const uchar* grads, LOCAL const Unit* unit, LOCAL const float* weights, int top, int x,
                     float totals[STRIP][LANES]) {
    LOCAL const float* across = weights + UNIT_ROWS * TILE_H + x;
    uint rows = 0, columns = 0;
    EACH(i, UNIT_ROWS) rows |= (unit->strips[i] >> (uint)top / STRIP & 1) << i;
    EACH(j, UNIT_COLUMNS) columns |= (uint)(across[j * TILE_W] != 0) << j;
    if (!rows || !columns) return;
    float sums[UNIT_ROWS][LANES];
    EACH(i, UNIT_ROWS) EACH(lane, LANES) sums[i][lane] = 0.0f;
    grads += unit->first;
    ROLLED while (columns) {
        float shares[AT_ONCE];
        Packet cells[AT_ONCE][UNIT_ROWS];
        EACH(k, AT_ONCE) {
            const int j = 31 - clz(columns | 1);
            GLOBAL const uchar* column = grads + AT(SRC, 0, 0, 0, j);
            EACH(i, UNIT_ROWS) cells[k][i] = columns && (rows >> i & 1) ? load_cell(args, column + AT(SRC, 0, 0, i, 0)) : packet_of(0);
            shares[k] = across[j * TILE_W];
            columns &= ~(1u << j);
        }
        EACH(k, AT_ONCE) EACH(i, UNIT_ROWS) EACH(lane, LANES) {
            sums[i][lane] = fma(to_float(get(cells[k][i], lane, SIZE)), shares[k], sums[i][lane]);
        }
    }
    EACH(i, UNIT_ROWS) if (rows >> i & 1) EACH(four, STRIP / 4) {
        const Packet shares = load_local((LOCAL const uchar*)(weights + i * TILE_H + top + 4 * four), 16);
        EACH(y, 4) if (shares.w[y]) EACH(lane, LANES) {
            totals[4 * four + y][lane] = fma(sums[i][lane], as_float(shares.w[y]), totals[4 * four + y][lane]);
        }
    }
}

// After each batch a work-item moves its totals to local memory, and keeps only what rounding takes from them there.
// So the error does not grow with the number of boxes.
#define BANKED(y, lane) bank[((y) * LANES + (lane)) * WORK_GROUP]

INLINE void add_to_bank(LOCAL float* bank, float totals[STRIP][LANES]) {
    EACH(y, STRIP) EACH(lane, LANES) {
        const float before = BANKED(y, lane), after = before + totals[y][lane];
        const float lost = totals[y][lane] - (after - before);
        BANKED(y, lane) = after;
        totals[y][lane] = fabs(lost) < INFINITE ? lost : 0.0f;
    }
}

// Each team stores some of a strip's rows, adding up the banks of so many teams.
INLINE void store_strip(OPERANDS, Tile tile, offset at, int height, int team, LOCAL const float* first_bank, int banks) {
    ROLLED for (int y = team; y < height; y += TEAMS) {
        float totals[LANES];
        EACH(lane, LANES) totals[lane] = 0.0f;
        UNROLL_2 for (int k = 0; k < banks; k++) {
            LOCAL const float* bank = first_bank + k * TEAM;
            EACH(lane, LANES) totals[lane] += BANKED(y, lane);
        }
        Packet cell = packet_of(0);
        EACH(lane, LANES) put(&cell, lane, SIZE, from_float(totals[lane]));
        if (PLANES_EACH > 1 && IS_CLEARED && !(cell.w[0] | cell.w[1] | cell.w[2] | cell.w[3])) continue;
        if (DST_PACKED && SHARES == 1) store_cell(args, ARRAY(DST) + (at + y * DST_H), cell);
        else EACH(lane, LANES) store_total(WITH_OPERANDS, tile, at + y * DST_H + LANE_AT(DST, lane) * PLANES_EACH, totals[lane]);
    }
}

KERNEL(NAME) {
    SHARED List list;
    SHARED Order order;
    SHARED Unit units[MOST_BATCH];
    SHARED uint4 room[WEIGHTS / 4];
    SHARED float banks[STRIP * LANES * WORK_GROUP];
    LOCAL float* weights = (LOCAL float*)room;
    const Tile tile = own_tile(args);
    count rest = LOCAL_ID;
    const int inner = CHANNELS_LAST ? TAKE(&rest, BLOCK) : 0;
    const int x = TAKE(&rest, TILE_W);
    const int cell = tile.block / PLANES_EACH * BLOCK + (CHANNELS_LAST ? inner : TAKE(&rest, BLOCK)), c = CHANNEL_OF(cell);
    const int top = TAKE(&rest, STRIPS) * STRIP, team = (int)rest;
    const Point corner = point_of(tile.corner.d, tile.corner.h + top, tile.corner.w + x);
    const int height = cell < CELLS && corner.w < WIDTH ? min(HEIGHT - corner.h, STRIP) : 0;
    const offset at = AT_3D(DST, tile.image, c * PLANES_EACH + tile.block % PLANES_EACH, corner);

    const Turns turns = find_boxes(WITH_OPERANDS, tile, &list);
    if (EXITS_EARLY(!turns.stop)) {
        store_strip(WITH_OPERANDS, tile, at, height, team, banks, 0);
        return;
    }
    float totals[STRIP][LANES];
    LOCAL float* bank = banks + LOCAL_ID;
    EACH(y, STRIP) EACH(lane, LANES) totals[y][lane] = BANKED(y, lane) = 0.0f;
    // Loops with barriers run at least once, or PoCL takes minutes to compile them.
    int turn = turns.first;
    do {
        const uint listed = put_in_order(tile, &list, listed_from(WITH_OPERANDS, tile, turns, turn, &list), &order);
        uint done = 0;
        do {
            const int batch = (int)min(listed - done, (uint)BATCH);
            ROLLED for (int item = LOCAL_ID; item < batch * (UNIT_ROWS + UNIT_COLUMNS); item += WORK_GROUP) {
                const int k = item / (UNIT_ROWS + UNIT_COLUMNS), line = item % (UNIT_ROWS + UNIT_COLUMNS);
                weigh(args, tile, &list, &order, done + k, line, units + k, weights + k * UNIT_WEIGHTS);
            }
            BARRIER();
            ROLLED for (int k = team; height > 0 && k < batch; k += TEAMS) {
                add_unit(args, ARRAY(SRC) + AT(SRC, 0, c, 0, 0), units + k, weights + k * UNIT_WEIGHTS, top, x, totals);
            }
            add_to_bank(bank, totals);
            BARRIER();
        } while ((done += BATCH) < listed);
    } while ((turn += turns.at_once) < turns.stop);
    store_strip(WITH_OPERANDS, tile, at, height, team, bank - team * TEAM, TEAMS);
}
