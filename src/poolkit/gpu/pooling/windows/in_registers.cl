// Pooling in blocks of ROWS x COLUMNS outputs for each work-item. Each input row is reduced along its
// length once, and the results are reduced down the columns, all in registers.
//
// A cell is LANES channels. With one lane, or the three of an RGB pixel, a block whose rows are aligned
// moves them in packets: so many elements are LOADED at once, and so many STORED.

#define SPAN(axis, outputs) (((outputs) - 1) * axis##_STRIDE + EXTENT(axis))
#define IN_ROWS SPAN(ROW, ROWS)
#define IN_COLUMNS SPAN(COLUMN, COLUMNS)
// A block that is fitted to its size lies within the output, so only its first and last few cells can be outside.
#define AT_EDGE(axis, i, cells) (ANY_SIZE || (i) < axis##_BEFORE || (i) >= (cells) - axis##_OVERHANG)
#define INSIDE(axis, i) (BORDER ? (int)bordered(i, axis##_SIZE) : clamp_int(i, 0, axis##_SIZE - 1))
// Undilated, the edge cell is already in the window, so repeating it keeps a max.
#define HAS_VALUE(axis, i, inside) \
    (!CLIPS || (i) == (inside) || (BORDER ? (i) < axis##_COUNT_TO : IDEMPOTENT && axis##_DILATION == 1))

typedef struct {
    int n, c, oh, ow;
    int repeated_rows, repeated_columns;  // The last block steps back over its neighbour.
    offset source_origin, target_origin;
} Block;

// Cells outside the input, as if they all went in.
#define PADDING(cells) (SUMS_PADDING ? zeros(args, cells) : identity())

INLINE Total load_cell(const Args args, GLOBAL const uchar* row, int row_at, int w, bool at_edge) {
    const int inside = at_edge ? INSIDE(COLUMN, w) : w;
    const Total cell = lift(args, load_global(row + (offset)inside * SRC_W, CELL_BYTES), row_at + inside);
    return HAS_VALUE(COLUMN, w, inside) ? cell : PADDING(1);
}

// The totals, along input row h, of the block's windows.
INLINE void reduce_row(const Args args, GLOBAL const uchar* source, Block b, int h, bool at_edge, Total* out) {
    const int inside = at_edge ? INSIDE(ROW, h) : h, left = START(COLUMN, b.ow);
    const int row_at = (inside - START(ROW, b.oh)) * EXTENT(COLUMN) - left;
    GLOBAL const uchar* row = source + (b.source_origin + (offset)inside * SRC_H);
    Total line[IN_COLUMNS];
    Packet packet = packet_of(0);
    EACH(j, IN_COLUMNS) {
        const int own = j - COLUMN_BEFORE;
        if (LOADED > LANES && own >= 0 && own < COLUMNS * COLUMN_STRIDE) {
            Packet cell = packet_of(0);
            EACH(lane, LANES) {
                const int element = (own * LANES + lane) % LOADED;
                if (element == 0) packet = load_global(row + ((offset)(left + j) * LANES + lane) * SIZE, LOADED * SIZE);
                put_wide(&cell, lane, SIZE, get_wide(packet, element, SIZE));
            }
            line[j] = lift(args, cell, row_at + left + j);
        } else {
            line[j] = load_cell(args, row, row_at, left + j, AT_EDGE(COLUMN, j, IN_COLUMNS));
        }
    }
    reduce_line(line, out, COLUMNS, COLUMN_KERNEL, COLUMN_STRIDE, COLUMN_DILATION);
    if (!HAS_VALUE(ROW, h, inside)) EACH(t, COLUMNS) out[t] = PADDING(COLUMN_KERNEL);
}

// Cells may straddle packets, which are stored as they fill.
INLINE void write_row(OPERANDS, GLOBAL uchar* target, Block b, int oh, const Total* totals) {
    Packet packet = packet_of(0);
    i64 indices[STORED];
    EACH(i, COLUMNS) {
        const Point window = point_of(0, oh, b.ow + i);
        if (ANY_SIZE ? window.w >= FIRST_W + BOX_W : STORED == LANES && i < b.repeated_columns) continue;
        const Packet cell = finish(args, totals[i], SUMS_PADDING ? ALL_TAPS : cells_of(args, window), divisor_of(args, window));
        EACH(lane, LANES) {
            const int element = (i * LANES + lane) % STORED;
            if (STORED == LANES) packet = cell;
            else put_wide(&packet, element, RESULT_SIZE, get_wide(cell, lane, RESULT_SIZE));
#if INDICES
            const int corner = place_at(args, point_of(0, (oh - b.oh) * ROW_STRIDE, i * COLUMN_STRIDE));
            indices[element] = index_of(args, b.n, b.c + lane, window, place_of(totals[i], lane) - corner);
#endif
            if (element < STORED - 1) continue;
            const offset at = b.target_origin + (offset)oh * DST_H + (offset)window.w * DST_W;
            store_global(target + (at + (lane - element) * RESULT_SIZE), STORED * RESULT_SIZE, packet);
#if INDICES
            store_indices(ARRAY(IDX) + (AT(IDX, b.n, b.c, oh, window.w) + (lane - element) * INDICES), indices, STORED);
#endif
        }
    }
}

INLINE void pool_block(OPERANDS, GLOBAL const uchar* source, GLOBAL uchar* target, Block b) {
    Total rows[IN_ROWS][COLUMNS], totals[ROWS][COLUMNS];
    EACH(i, IN_ROWS) reduce_row(args, source, b, START(ROW, b.oh) + i, AT_EDGE(ROW, i, IN_ROWS), rows[i]);
    EACH(t, COLUMNS) {
        Total line[IN_ROWS], out[ROWS];
        EACH(i, IN_ROWS) line[i] = rows[i][t];
        reduce_line(line, out, ROWS, ROW_KERNEL, ROW_STRIDE, ROW_DILATION);
        EACH(r, ROWS) totals[r][t] = out[r];
    }
    EACH(r, ROWS) if (ANY_SIZE ? b.oh + r < FIRST_H + BOX_H : r >= b.repeated_rows) write_row(WITH_OPERANDS, target, b, b.oh + r, totals[r]);
}

// This takes the block's place in its plane off its number.
INLINE void place(const Args args, Block* b, count* rest) {
    const int column = TAKE(rest, BLOCK_COLUMNS), row = RANK > 1 ? TAKE(rest, BLOCK_ROWS) : 0;
    b->repeated_rows = ANY_SIZE ? 0 : max((row + 1) * ROWS - BOX_H, 0);
    b->repeated_columns = ANY_SIZE ? 0 : max((column + 1) * COLUMNS - BOX_W, 0);
    b->oh = FIRST_H + row * ROWS - b->repeated_rows;
    b->ow = FIRST_W + column * COLUMNS - b->repeated_columns;
}

KERNEL(NAME) {
    count rest = GLOBAL_ID;
    if (rest >= (count)ITEMS) return;
    Block b;
    b.c = FIRST_C + (CHANNELS_LAST ? TAKE(&rest, CELLS_ACROSS) * LANES : 0);
    place(args, &b, &rest);
    if (!CHANNELS_LAST) b.c += TAKE(&rest, CELLS_ACROSS);
    b.n = FIRST_N + (int)rest;
    b.source_origin = AT(SRC, b.n, b.c, 0, 0);
    b.target_origin = AT(DST, b.n, b.c, 0, 0);
    pool_block(ARRAY_ARGUMENTS, PREPARED(b.c), ARRAY(SRC), ARRAY(DST), b);
}
