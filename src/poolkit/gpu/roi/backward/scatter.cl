// The gradient of a maximum or of a rotated box, whose terms fall on the cells of canvas.cl in no pattern.
// A work-item takes a stroke: for one channel, one of the PARTS of a column of a box's bins.

typedef struct {
    offset first;  // Where the gradient of the column's top bin is.
    Span rows;     // The bins of the column that may reach the tile.
    int column, part;
} Stroke;

// Each work-item loads so many bins at once, to wait for them together.
#define QUEUE (BIN_ROWS < 8 ? BIN_ROWS : 8)

// A stroke's part of some steps. Where the steps are few, the last parts have none.
INLINE Span part_of(Span steps, Stroke stroke, int least) {
    const int length = max((steps.taps + PARTS - 1) / PARTS, least);
    return overlap(steps, steps.first + stroke.part * length, length);
}

INLINE float grad_at(OPERANDS, Stroke stroke, int row) {
    return to_float(load_global(ARRAY(SRC) + (stroke.first + (offset)row * SRC_H), SIZE).w[0]);
}

#if TAKES_MAXIMUM

// The cell in its plane that a bin's index names, or -1. This also applies that cell's weight to the gradient.
INLINE int winner_of(const Args args, LOCAL const Entry* entry, Point bin, int index, float* grad) {
#if ALIGNS
    const Box box = entry->box;
    const int samples = max(SAMPLES(box.columns), 1);
    const Spot spot = spot_of(args, box, bin, point_of(0, index / 4 / samples, index / 4 % samples));
    const float weight = weight_of(spot, index & 3);
    const Point cell = corner_of(spot, index & 3);
    *grad *= weight;
    return index >= 0 && spot.inside && weight != 0 ? cell.h * WIDTH + cell.w : -1;
#else
    return index;
#endif
}

INLINE void paint_winner(const Args args, Brush brush, int cell, float term) {
    if ((uint)cell - brush.corner.h * WIDTH >= (uint)(min(TILE_H, HEIGHT - brush.corner.h) * WIDTH)) return;
    count row = cell;
    const int column = TAKE(&row, WIDTH);
    paint(args, brush, (int)row, column, term);
}

// Bins that are smaller than a cell often have one winner, and go to it as one term.
INLINE void paint_stroke(OPERANDS, Tile tile, LOCAL const Entry* entry, Stroke stroke, Brush brush) {
    const Span rows = part_of(stroke.rows, stroke, QUEUE);
    const int stop = rows.first + rows.taps;
    int winner = -1;
    float total = 0.0f;
    ROLLED for (int top = rows.first; top < stop; top += QUEUE) {
        int indices[QUEUE];
        float grads[QUEUE];
        EACH(i, QUEUE) {
            const int row = min(top + i, stop - 1);
            grads[i] = grad_at(WITH_OPERANDS, stroke, row);
            indices[i] = *(GLOBAL const int*)(ARRAY(IDX) + (stroke.first + (offset)row * SRC_H) * (4 / SIZE));
        }
        EACH(i, QUEUE) if (top + i < stop) {
            const int cell = winner_of(args, entry, point_of(0, top + i, stroke.column), indices[i], grads + i);
            if (cell != winner) paint_winner(args, brush, winner, total);
            total = cell == winner ? total + grads[i] : grads[i];
            winner = cell;
        }
    }
    paint_winner(args, brush, winner, total);
}

#else  // Rotated boxes.

INLINE void paint_stroke(OPERANDS, Tile tile, LOCAL const Entry* entry, Stroke stroke, Brush brush) {
    const Box box = entry->box;
    const Span down = part_of(samples_in(ROW_SHADOW(box, tile), box.rows, stroke.rows), stroke, 1);
    const Span across = samples_in(COLUMN_SHADOW(box, tile), box.columns, span_of(stroke.column, stroke.column + 1));
    for (int y = down.first; y < down.first + down.taps; y++) {
        const Point bin = point_of(0, stroke.rows.first + y / SAMPLES(box.rows), stroke.column);
        const float grad = grad_at(WITH_OPERANDS, stroke, bin.h) / max(SAMPLES(box.rows) * SAMPLES(box.columns), 1);
        for (int x = across.first; x < across.first + across.taps; x++) {
            const Spot spot = spot_of(args, box, bin, point_of(0, y % SAMPLES(box.rows), x));
            if (spot.inside) EACH(corner, 4) {
                const float weight = weight_of(spot, corner);
                if (weight != 0) paint(args, brush, corner_of(spot, corner).h, corner_of(spot, corner).w, grad * weight);
            }
        }
    }
}

#endif

INLINE void paint_boxes(OPERANDS, Tile tile, LOCAL const Entry* entries, int boxes, int c, int team, Brush brush) {
    ROLLED for (int number = team; number < boxes * BIN_COLUMNS * PARTS; number += TEAMS) {
        count rest = number;
        Stroke stroke;
        stroke.column = take(&rest, BIN_COLUMNS);
        LOCAL const Entry* entry = entries + (PARTS > 1 ? take(&rest, boxes) : (int)rest);
        stroke.part = PARTS > 1 ? (int)rest : 0;
        stroke.rows = entry->rows;
        if ((uint)(stroke.column - entry->columns.first) >= (uint)entry->columns.taps) continue;
        stroke.first = AT(SRC, entry->index, c, 0, stroke.column);
        paint_stroke(WITH_OPERANDS, tile, entry, stroke, brush);
    }
}

// A team has a work-item for each of the tile's BLOCK channels.
KERNEL(NAME) {
    SHARED_PIECES(memory, LOCAL_BYTES);
    SHARED List list;
    LOCAL uint* canvas = (LOCAL uint*)memory;
    const Tile tile = own_tile(args);
    const Turns turns = find_boxes(WITH_OPERANDS, tile, &list);
    if (EXITS_EARLY(!turns.stop)) {
        store_canvas(WITH_OPERANDS, tile, canvas, false);
        return;
    }
    for (int at = 4 * LOCAL_ID; at < BLOCK * PLANE_PITCH; at += 4 * WORK_GROUP) {
        EACH(layer, 3) store_local((LOCAL uchar*)(canvas + layer * CAPACITY + at), 16, packet_of(0));
    }
    count team = LOCAL_ID;
    const int channel = TAKE(&team, BLOCK), c = tile.block * BLOCK + channel;
    ROLLED for (int visit = 0; visit < 2; visit++) {
        const Brush brush = {canvas + ON_CANVAS(channel, 0, 0), tile.corner, visit == 0};
        // Loops with barriers run at least once, or PoCL takes minutes to compile them.
        int turn = turns.first;
        do {
            const int boxes = listed_from(WITH_OPERANDS, tile, turns, turn, &list);
            if (c < MAP_CHANNELS && (int)team < TEAMS) paint_boxes(WITH_OPERANDS, tile, list.entries, boxes, c, (int)team, brush);
        } while ((turn += turns.at_once) < turns.stop);
    }
    BARRIER();
    store_canvas(WITH_OPERANDS, tile, canvas, true);
}
