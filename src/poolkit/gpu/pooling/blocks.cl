// Pooling in blocks of ROWS x COLUMNS outputs for each work-item. Each input row is reduced along its
// length once, and the results are reduced down the columns, all in registers.
//
// A cell is LANES channels. With one lane, or the three of an RGB pixel, a block whose rows are aligned
// moves them in packets of ROW_BYTES in and OUT_BYTES out.
// With STAGED, a group first copies its tile to local memory in 16-byte
// pieces, which keeps narrow and misaligned rows at full bandwidth.

#define SPAN(axis, outputs) (((outputs) - 1) * axis##_STRIDE + (axis##_KERNEL - 1) * axis##_DILATION + 1)
#define IN_ROWS SPAN(ROW, ROWS)
#define IN_COLUMNS SPAN(COLUMN, COLUMNS)
#define CELL_BYTES (LANES * SIZE)
// A block lies within the output, so only its first and last few cells can be outside the input.
#define AT_EDGE(axis, i, cells) ((i) < axis##_BEFORE || (i) >= (cells) - axis##_OVERHANG)
// Undilated, the edge cell is already in the window, so repeating it keeps a max.
#define REPEATS_EDGE(axis) (IDEMPOTENT && axis##_DILATION == 1)

#if STAGED
#define SOURCE LOCAL
#define load_source load_local
typedef int source_offset;
#else
#define SOURCE GLOBAL
#define load_source load_global
typedef offset source_offset;
#endif

#if STAGED && !INDICES
#define TARGET LOCAL
#define store_target store_local
typedef int target_offset;
#else
#define TARGET GLOBAL
#define store_target store_global
typedef offset target_offset;
#endif

typedef struct {
    int n, c, oh, ow;
    int repeated_rows, repeated_columns;  // The last block steps back over its neighbour.
    source_offset source_origin, source_pitch;
    target_offset target_origin, target_pitch;
} Block;

#if UNROLLED

// Neighbouring windows of a line of totals. Float sums add in plain order, so that the block's shape never
// changes a result. Otherwise van Herk's method: a group of windows shares running totals from a pivot.
#define DEFINE_WINDOWS(name, axis, outputs)                                                         \
    INLINE void name(const Total* line, Total* out) {                                               \
        const int kernel_ = axis##_KERNEL, stride = axis##_STRIDE, dilation = axis##_DILATION;      \
        const int group = (FLOAT && !IDEMPOTENT) || dilation > 1 ? 1 : (kernel_ - 1) / stride + 1;  \
        EACH(g, (outputs + group - 1) / group) {                                                    \
            const int first = g * group, base = first * stride;                                     \
            Total running = line[base + (group > 1 ? kernel_ - 1 : 0)];                             \
            if (group == 1) {                                                                       \
                EACH(i, kernel_ - 1) running = combine(running, line[base + (i + 1) * dilation]);   \
                out[first] = running;                                                               \
                continue;                                                                           \
            }                                                                                       \
            EACH(back, kernel_) {                                                                   \
                const int i = kernel_ - 1 - back;                                                   \
                if (back) running = combine(line[base + i], running);                               \
                if (i % stride == 0 && first + i / stride < outputs) out[first + i / stride] = running; \
            }                                                                                       \
            EACH(i, (group - 1) * stride) {                                                         \
                const int o = first + i / stride + 1;                                               \
                if (o >= outputs) continue;                                                         \
                running = i ? combine(running, line[base + kernel_ + i]) : line[base + kernel_];    \
                if (i % stride == stride - 1) out[o] = combine(out[o], running);                    \
            }                                                                                       \
        }                                                                                           \
    }

DEFINE_WINDOWS(row_windows, COLUMN, COLUMNS)
DEFINE_WINDOWS(column_windows, ROW, ROWS)

#else

#define IN_WINDOW(axis, o, i) \
    ((uint)((i) - (o) * axis##_STRIDE) < (uint)SPAN(axis, 1) && ((i) - (o) * axis##_STRIDE) % axis##_DILATION == 0)

#endif

INLINE Total load_cell(const Args args, SOURCE const uchar* row, int row_at, int w, bool at_edge) {
    const int inside = at_edge ? clamp_int(w, 0, COLUMN_SIZE - 1) : w;
    const Total cell = lift(load_source(row + (source_offset)inside * SRC_W, CELL_BYTES), row_at + inside);
    return REPEATS_EDGE(COLUMN) || inside == w ? cell : padding(args);
}

// The totals, along input row h, of the block's windows.
INLINE void reduce_row(const Args args, SOURCE const uchar* source, Block b, int h, bool at_edge, Total* out) {
    const int inside = at_edge ? clamp_int(h, 0, ROW_SIZE - 1) : h, left = START(COLUMN, b.ow);
    const int row_at = (inside - START(ROW, b.oh)) * IN_COLUMNS - left;
    SOURCE const uchar* row = source + (b.source_origin + inside * b.source_pitch);
#if UNROLLED
    Total line[IN_COLUMNS];
    Packet packet = packet_of(0);
    EACH(j, IN_COLUMNS) {
        const int own = j - COLUMN_BEFORE, each = ROW_BYTES / SIZE;
        if (ROW_BYTES > CELL_BYTES && own >= 0 && own < COLUMNS * COLUMN_STRIDE) {
            Packet cell = packet_of(0);
            EACH(lane, LANES) {
                const int element = (own * LANES + lane) % each;
                if (element == 0) packet = load_source(row + ((source_offset)(left + j) * LANES + lane) * SIZE, ROW_BYTES);
                put(&cell, lane, SIZE, get(packet, element, SIZE));
            }
            line[j] = lift(cell, row_at + left + j);
        } else {
            line[j] = load_cell(args, row, row_at, left + j, AT_EDGE(COLUMN, j, IN_COLUMNS));
        }
    }
    row_windows(line, out);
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

INLINE void write_row(const Args args, TARGET uchar* target, GLOBAL uchar* indices, Block b, int oh, const Total* totals) {
#if LANES == 3
    // Cells straddle packets. Such a block has no indices, and never steps back.
    Packet packet = packet_of(0);
    EACH(i, COLUMNS) {
        const Packet cell = finish(args, totals[i], ROW_KERNEL * COLUMN_KERNEL, divisor_of(args, point_of(0, oh, b.ow + i)));
        EACH(lane, LANES) {
            const int done = (i * LANES + lane + 1) * SIZE;
            put(&packet, (done - SIZE) % OUT_BYTES / SIZE, SIZE, get(cell, lane, SIZE));
            TARGET uchar* to = target + (b.target_origin + oh * b.target_pitch + (target_offset)b.ow * DST_W);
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
        store_target(target + (b.target_origin + oh * b.target_pitch + (target_offset)ow * DST_W), OUT_BYTES, packet);
#if INDICES
        i64 numbers[OUT_BYTES / SIZE];
        EACH(i, each) EACH(lane, LANES) {
            const Point origin = corner_of(args, point_of(0, b.oh, b.ow));
            const Point cell = cell_at(args, place_of(totals[first * each + i], lane), origin, IN_ROWS, IN_COLUMNS);
            numbers[i * LANES + lane] = index_of(args, b.n, b.c + lane, point_of(0, oh, ow + i), cell);
        }
        store_indices(indices + AT(IDX, b.n, b.c, oh, ow), numbers, OUT_BYTES / SIZE);
#endif
    }
#endif
}

INLINE void pool_block(const Args args, SOURCE const uchar* source, TARGET uchar* target, GLOBAL uchar* indices, Block b) {
    const int top = START(ROW, b.oh);
    Total totals[ROWS][COLUMNS];
#if UNROLLED
    Total rows[IN_ROWS][COLUMNS];
    EACH(i, IN_ROWS) reduce_row(args, source, b, top + i, AT_EDGE(ROW, i, IN_ROWS), rows[i]);
    EACH(t, COLUMNS) {
        Total line[IN_ROWS], out[ROWS];
        EACH(i, IN_ROWS) line[i] = rows[i][t];
        column_windows(line, out);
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

// Place a block within an area of the output.
INLINE void place(Block* b, int row, int column, int first_row, int first_column, int height, int width) {
    b->repeated_rows = max((row + 1) * ROWS - height, 0);
    b->repeated_columns = max((column + 1) * COLUMNS - width, 0);
    b->oh = first_row + row * ROWS - b->repeated_rows;
    b->ow = first_column + column * COLUMNS - b->repeated_columns;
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
    place(&b, row, column, FIRST_H, FIRST_W, BOX_H, BOX_W);
    b.source_origin = AT(SRC, b.n, b.c, 0, 0), b.source_pitch = SRC_H;
    b.target_origin = AT(DST, b.n, b.c, 0, 0), b.target_pitch = DST_H;
    pool_block(args, ARRAY(0), ARRAY(1), ARRAY(2), b);
}

#else

// A tile is TILE_PLANES whole planes or part of one, where a plane has PIXEL_CHANNELS interleaved channels.
KERNEL(NAME) {
    SHARED uint4 source_memory[SOURCE_CAPACITY / 16];
    LOCAL uchar* source = (LOCAL uchar*)source_memory;
    count rest = GROUP_ID;
    const int ow = FIRST_W + min(take(&rest, TILES_ACROSS) * TILE_W, BOX_W - TILE_W);
    const int oh = FIRST_H + min(take(&rest, TILES_DOWN) * TILE_H, BOX_H - TILE_H);
    const count plane = rest * TILE_PLANES;
    const int planes = (int)min((count)TILE_PLANES, (count)PLANES - plane);

    const int top = max(START(ROW, oh), 0), left = ROW_RUNS ? max(START(COLUMN, ow), 0) : 0;
    const int rows = min(START(ROW, oh) + SPAN(ROW, TILE_H), ROW_SIZE) - top;
    const int columns = ROW_RUNS ? min(START(COLUMN, ow) + SPAN(COLUMN, TILE_W), COLUMN_SIZE) - left : COLUMN_SIZE;
    GLOBAL uchar* from = ARRAY(0) + (SRC_START + (offset)plane * SRC_PLANE + (offset)top * SRC_H + (offset)left * SRC_W);
    const Runs in = runs_at(from, ROW_RUNS, planes, SRC_PLANE, rows, SRC_H, SOURCE_PITCH, columns * SRC_W);
    copy_in(source, in);
    finish_copies();
    BARRIER();

#if !INDICES
    SHARED uint4 target_memory[TARGET_CAPACITY / 16];
    LOCAL uchar* target = (LOCAL uchar*)target_memory;
    GLOBAL uchar* to = ARRAY(1) + (DST_START + (offset)plane * DST_PLANE + (offset)oh * DST_H + (offset)ow * DST_W);
    const Runs out = runs_at(to, ROW_RUNS, planes, DST_PLANE, TILE_H, DST_H, TARGET_PITCH, TILE_W * DST_W);
#else
    GLOBAL uchar* target = ARRAY(1);
#endif

    ROLLED for (int item = LOCAL_ID; item < planes * BLOCK_ROWS * BLOCK_COLUMNS * PIXEL_CHANNELS; item += WORK_GROUP) {
        count within = item;
        const int c = take(&within, PIXEL_CHANNELS), column = take(&within, BLOCK_COLUMNS), row = take(&within, BLOCK_ROWS);
        Block b;
        place(&b, row, column, oh, ow, TILE_H, TILE_W);
        b.source_pitch = SOURCE_PITCH;
        b.source_origin = in.phase + (int)within * (int)SRC_PLANE - top * SOURCE_PITCH - left * SRC_W + c * SIZE;
#if INDICES
        count image = FIRST_PLANE + plane + within;
        b.c = PIXEL_CHANNELS > 1 ? c : take(&image, CHANNELS), b.n = (int)image;
        b.target_origin = AT(DST, b.n, b.c, 0, 0), b.target_pitch = DST_H;
#else
        b.target_pitch = TARGET_PITCH;
        b.target_origin = out.phase + (int)within * (int)DST_PLANE - oh * TARGET_PITCH - ow * DST_W + c * SIZE;
#endif
        pool_block(args, source, target, ARRAY(2), b);
    }

#if !INDICES
    BARRIER();
    copy_out(target, out);
#endif
}

#endif
