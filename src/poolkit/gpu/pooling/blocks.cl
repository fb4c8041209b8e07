// Pooling in blocks of ROWS x COLUMNS outputs for each work-item. Each input row is reduced along its
// length once, and the results are reduced down the columns, all in registers.
//
// A cell is LANES channels. With one lane, or the three of an RGB pixel, a block whose rows are aligned
// moves them in packets of ROW_BYTES in and OUT_BYTES out.
// With STAGED, a group takes some whole, small planes through local memory, which keeps their short and
// misaligned rows at full bandwidth.

#define SPAN(axis, outputs) (((outputs) - 1) * axis##_STRIDE + (axis##_KERNEL - 1) * axis##_DILATION + 1)
#define IN_ROWS SPAN(ROW, ROWS)
#define IN_COLUMNS SPAN(COLUMN, COLUMNS)
#define CELL_BYTES (LANES * SIZE)
// A block lies within the output, so only its first and last few cells can be outside the input.
#define AT_EDGE(axis, i, cells) ((i) < axis##_BEFORE || (i) >= (cells) - axis##_OVERHANG)
// Undilated, the edge cell is already in the window, so repeating it keeps a max.
#define REPEATS_EDGE(axis) (IDEMPOTENT && axis##_DILATION == 1)

#if STAGED
#define MEMORY LOCAL
#define load_source load_local
#define store_target store_local
typedef int position;
#else
#define MEMORY GLOBAL
#define load_source load_global
#define store_target store_global
typedef offset position;
#endif

typedef struct {
    int n, c, oh, ow;
    int repeated_rows, repeated_columns;  // The last block steps back over its neighbour.
    position source_origin, source_pitch;
    position target_origin, target_pitch;
} Block;

#define IN_WINDOW(axis, o, i) \
    ((uint)((i) - (o) * axis##_STRIDE) < (uint)SPAN(axis, 1) && ((i) - (o) * axis##_STRIDE) % axis##_DILATION == 0)

INLINE Total load_cell(const Args args, MEMORY const uchar* row, int row_at, int w, bool at_edge) {
    const int inside = at_edge ? clamp_int(w, 0, COLUMN_SIZE - 1) : w;
    const Total cell = lift(load_source(row + (position)inside * SRC_W, CELL_BYTES), row_at + inside);
    return REPEATS_EDGE(COLUMN) || inside == w ? cell : padding(args);
}

// The totals, along input row h, of the block's windows.
INLINE void reduce_row(const Args args, MEMORY const uchar* source, Block b, int h, bool at_edge, Total* out) {
    const int inside = at_edge ? clamp_int(h, 0, ROW_SIZE - 1) : h, left = START(COLUMN, b.ow);
    const int row_at = (inside - START(ROW, b.oh)) * EXTENT(COLUMN) - left;
    MEMORY const uchar* row = source + (b.source_origin + inside * b.source_pitch);
#if UNROLLED
    Total line[IN_COLUMNS];
    Packet packet = packet_of(0);
    EACH(j, IN_COLUMNS) {
        const int own = j - COLUMN_BEFORE, each = ROW_BYTES / SIZE;
        if (ROW_BYTES > CELL_BYTES && own >= 0 && own < COLUMNS * COLUMN_STRIDE) {
            Packet cell = packet_of(0);
            EACH(lane, LANES) {
                const int element = (own * LANES + lane) % each;
                if (element == 0) packet = load_source(row + ((position)(left + j) * LANES + lane) * SIZE, ROW_BYTES);
                put(&cell, lane, SIZE, get(packet, element, SIZE));
            }
            line[j] = lift(cell, row_at + left + j);
        } else {
            line[j] = load_cell(args, row, row_at, left + j, AT_EDGE(COLUMN, j, IN_COLUMNS));
        }
    }
    reduce_line(line, out, COLUMNS, COLUMN_KERNEL, COLUMN_STRIDE, COLUMN_DILATION);
#else
    EACH(t, COLUMNS) out[t] = identity();
    for (int j = 0; j < IN_COLUMNS; j++) {
        const Total cell = load_cell(args, row, row_at, left + j, true);
        EACH(t, COLUMNS) if (IN_WINDOW(COLUMN, t, j)) out[t] = combine(out[t], cell);
    }
#endif
    if (REPEATS_EDGE(ROW) || inside == h) return;
    Total outside = padding(args);
    if (!IDEMPOTENT && !FLOAT) EACH(j, COLUMN_KERNEL - 1) outside = combine(outside, padding(args));
    EACH(t, COLUMNS) out[t] = outside;
}

INLINE void write_row(const Args args, MEMORY uchar* target, GLOBAL uchar* indices, Block b, int oh, const Total* totals) {
#if LANES == 3
    // Cells straddle packets. Such a block has no indices, and never steps back.
    Packet packet = packet_of(0);
    EACH(i, COLUMNS) {
        const Packet cell = finish(args, totals[i], ROW_KERNEL * COLUMN_KERNEL, divisor_of(args, point_of(0, oh, b.ow + i)));
        EACH(lane, LANES) {
            const int done = (i * LANES + lane + 1) * SIZE;
            put(&packet, (done - SIZE) % OUT_BYTES / SIZE, SIZE, get(cell, lane, SIZE));
            MEMORY uchar* to = target + (b.target_origin + oh * b.target_pitch + (position)b.ow * DST_W);
            if (done % OUT_BYTES == 0) store_target(to + (done - OUT_BYTES), OUT_BYTES, packet);
        }
    }
#else
    const int each = OUT_BYTES / CELL_BYTES;
    EACH(first, COLUMNS / each) {
        const int ow = b.ow + first * each;
        if (first * each < b.repeated_columns) continue;
        Packet packet = packet_of(0);
        EACH(i, each) {
            const Packet cell = finish(args, totals[first * each + i], ROW_KERNEL * COLUMN_KERNEL, divisor_of(args, point_of(0, oh, ow + i)));
            if (each == 1) packet = cell;
            else put(&packet, i, SIZE, cell.w[0]);
        }
        store_target(target + (b.target_origin + oh * b.target_pitch + (position)ow * DST_W), OUT_BYTES, packet);
#if INDICES
        i64 numbers[OUT_BYTES / SIZE];
        EACH(i, each) EACH(lane, LANES) {
            const int corner = place_at(args, point_of(0, (oh - b.oh) * ROW_STRIDE, (first * each + i) * COLUMN_STRIDE));
            const int distance = place_of(totals[first * each + i], lane) - corner;
            numbers[i * LANES + lane] = index_of(args, b.n, b.c + lane, point_of(0, oh, ow + i), distance);
        }
        store_indices(indices + AT(IDX, b.n, b.c, oh, ow), numbers, OUT_BYTES / SIZE);
#endif
    }
#endif
}

INLINE void pool_block(const Args args, MEMORY const uchar* source, MEMORY uchar* target, GLOBAL uchar* indices, Block b) {
    const int top = START(ROW, b.oh);
    Total totals[ROWS][COLUMNS];
#if UNROLLED
    Total rows[IN_ROWS][COLUMNS];
    EACH(i, IN_ROWS) reduce_row(args, source, b, top + i, AT_EDGE(ROW, i, IN_ROWS), rows[i]);
    EACH(t, COLUMNS) {
        Total line[IN_ROWS], out[ROWS];
        EACH(i, IN_ROWS) line[i] = rows[i][t];
        reduce_line(line, out, ROWS, ROW_KERNEL, ROW_STRIDE, ROW_DILATION);
        EACH(r, ROWS) totals[r][t] = out[r];
    }
#else
    EACH(r, ROWS) EACH(t, COLUMNS) totals[r][t] = identity();
    for (int i = 0; i < IN_ROWS; i++) {
        Total row[COLUMNS];
        reduce_row(args, source, b, top + i, true, row);
        EACH(r, ROWS) if (IN_WINDOW(ROW, r, i)) EACH(t, COLUMNS) totals[r][t] = combine(totals[r][t], row[t]);
    }
#endif
    EACH(r, ROWS) if (r >= b.repeated_rows) write_row(args, target, indices, b, b.oh + r, totals[r]);
}

INLINE void place(const Args args, Block* b, int row, int column) {
    b->repeated_rows = max((row + 1) * ROWS - BOX_H, 0);
    b->repeated_columns = max((column + 1) * COLUMNS - BOX_W, 0);
    b->oh = FIRST_H + row * ROWS - b->repeated_rows;
    b->ow = FIRST_W + column * COLUMNS - b->repeated_columns;
}

#if !STAGED

KERNEL(NAME) {
    count rest = GLOBAL_ID;
    if (rest >= (count)ITEMS) return;
    Block b;
    b.c = FIRST_C + (CHANNELS_LAST ? take(&rest, CELLS_ACROSS) * LANES : 0);
    const int column = take(&rest, BLOCK_COLUMNS), row = take(&rest, BLOCK_ROWS);
    if (!CHANNELS_LAST) b.c += take(&rest, CELLS_ACROSS);
    b.n = FIRST_N + (int)rest;
    place(args, &b, row, column);
    b.source_origin = AT(SRC, b.n, b.c, 0, 0), b.source_pitch = SRC_H;
    b.target_origin = AT(DST, b.n, b.c, 0, 0), b.target_pitch = DST_H;
    pool_block(args, ARRAY(0), ARRAY(1), ARRAY(2), b);
}

#else

KERNEL(NAME) {
    SHARED uint4 source[SOURCE_CAPACITY / 16], target[TARGET_CAPACITY / 16];
    const Tile tile = own_tile(args);
    const Place first_plane = {{tile.first.x[PLANE_AXIS], 0, 0, 0, 0}};
    STAGE(src, SRC, ARRAY(0), tile, first_plane);
    STAGE(dst, DST, ARRAY(1), tile, tile.first);
    stage_in((LOCAL uchar*)source, ARRAY(0), SRC_LOW, SRC_HIGH, src);
    BARRIER();
    ROLLED for (int item = LOCAL_ID; item < tile.extent.x[PLANE_AXIS] * BLOCK_ROWS * BLOCK_COLUMNS; item += WORK_GROUP) {
        count plane = item;
        const int column = take(&plane, BLOCK_COLUMNS), row = take(&plane, BLOCK_ROWS);
        Block b;
        place(args, &b, row, column);
        b.source_pitch = src.pitch.x[ROW_AXIS], b.target_pitch = dst.pitch.x[ROW_AXIS];
        b.source_origin = src.phase + (int)plane * src.pitch.x[PLANE_AXIS];
        b.target_origin = dst.phase + (int)plane * dst.pitch.x[PLANE_AXIS] - FIRST_H * b.target_pitch - FIRST_W * DST_W;
        pool_block(args, (LOCAL uchar*)source, (LOCAL uchar*)target, 0, b);
    }
    BARRIER();
    stage_out(ARRAY(1), (LOCAL uchar*)target, SIZE, dst, tile.repeated);
}

#endif
