// The gradient of a maximum or of a rotated box, whose terms fall on cells in no pattern. The tile lies in local
// memory, and its work-items add to it with integer atomics, which give the same sum in any order.
//
// The terms are visited twice. The first visit finds the largest on each cell. The second adds each as a 64-bit
// number that has PRECISION bits from the top of that largest term down; the planner leaves room for the carries.

#define TILE_CELLS (TILE_H * TILE_W * BLOCK)
#define INFINITY_32 0x7F800000u

// Under an infinite peak, `low` has a bit for each sign that an infinity had.
typedef struct { uint peak[CAPACITY], low[CAPACITY], high[CAPACITY]; } Canvas;

typedef struct { LOCAL Canvas* canvas; Point corner; int channel; bool measures; } Brush;

INLINE int exponent_of(uint size) { return max((int)(size >> 23), 1); }

INLINE void paint(const Args args, Brush brush, int h, int w, float term) {
    const uint y = h - brush.corner.h, x = w - brush.corner.w, size = as_uint(term) & 0x7FFFFFFFu;
    if (y >= (uint)TILE_H || x >= (uint)TILE_W || !size) return;
    const int at = CHANNELS_LAST ? (y * TILE_W + x) * BLOCK + brush.channel : (brush.channel * TILE_H + y) * TILE_W + x;
    if (brush.measures) {
        atomic_max(brush.canvas->peak + at, size);
        return;
    }
    const uint peak = brush.canvas->peak[at];
    if (peak >= INFINITY_32) {
        if (size == INFINITY_32) atomic_or(brush.canvas->low + at, term < 0 ? 2u : 1u);
        return;
    }
    const u64 mantissa = size - ((uint)(exponent_of(size) - 1) << 23);
    const u64 magnitude = mantissa << (PRECISION - 24) >> min(exponent_of(peak) - exponent_of(size), 63);
    const u64 fixed = term < 0 ? 0 - magnitude : magnitude;
    const uint low = (uint)fixed, before = low ? atomic_add(brush.canvas->low + at, low) : 0;
    atomic_add(brush.canvas->high + at, (uint)(fixed >> 32) + (before + low < low));
}

INLINE float total_at(LOCAL const Canvas* canvas, int at) {
    const uint peak = canvas->peak[at], low = canvas->low[at];
    if (!peak) return 0.0f;
    if (peak >= INFINITY_32) return as_float(peak > INFINITY_32 || low == 3 ? 0x7FFFFFFFu : INFINITY_32 | low >> 1 << 31);
    return ldexp((float)(i64)((u64)canvas->high[at] << 32 | low), exponent_of(peak) - 126 - PRECISION);
}

#if ROTATED

INLINE Span samples_in(Shadow shadow, Side side, int bin) {
    return in_shadow(shadow, side.start + bin * side.length, side.length / max(SAMPLES(side), 1), SAMPLES(side));
}

// A unit has every PARTS-th line of one bin's samples.
INLINE void paint_unit(const Args args, GLOBAL const uchar* grads, GLOBAL const uchar* indices, offset first, Tile tile,
                       LOCAL const Bins* bins, Unit unit, Brush brush) {
    const Box box = bins->box;
    const Point bin = point_of(0, unit.rows.first, unit.columns.first);
    const Span down = samples_in(ROW_SHADOW(box, tile), box.rows, bin.h);
    const Span across = samples_in(COLUMN_SHADOW(box, tile), box.columns, bin.w);
    const float grad = to_float(load_global(grads + first, SIZE).w[0]) / max(SAMPLES(box.rows) * SAMPLES(box.columns), 1);
    for (int y = unit.part; y < down.taps; y += PARTS) for (int x = 0; x < across.taps; x++) {
        const Spot spot = spot_of(args, box, bin, point_of(0, down.first + y, across.first + x));
        if (spot.inside) EACH(corner, 4) {
            const float weight = weight_of(spot, corner);
            if (weight != 0) paint(args, brush, corner_of(spot, corner).h, corner_of(spot, corner).w, grad * weight);
        }
    }
}

#else

// The cell in its plane that a bin's index names, or -1. This also applies that cell's weight to the gradient.
INLINE int winner_of(const Args args, LOCAL const Bins* bins, Point bin, int index, float* grad) {
#if ALIGNS
    const Box box = bins->box;
    const int samples = max(SAMPLES(box.columns), 1);
    const Spot spot = spot_of(args, box, bin, point_of(0, index / 4 / samples, index / 4 % samples));
    const float weight = weight_of(spot, index & 3);
    *grad *= weight;
    return index >= 0 && spot.inside && weight != 0 ? corner_of(spot, index & 3).h * WIDTH + corner_of(spot, index & 3).w : -1;
#else
    return index;
#endif
}

// A unit is a short column of bins. Those smaller than a cell often have one winner, and go to it as one term.
INLINE void paint_unit(const Args args, GLOBAL const uchar* grads, GLOBAL const uchar* indices, offset first, Tile tile,
                       LOCAL const Bins* bins, Unit unit, Brush brush) {
    int cells[UNIT_ROWS];
    float terms[UNIT_ROWS];
    EACH(i, UNIT_ROWS) {
        const offset at = first + (offset)min(i, unit.rows.taps - 1) * SRC_H;
        terms[i] = to_float(load_global(grads + at, SIZE).w[0]), cells[i] = (int)load_global(indices + at * (4 / SIZE), 4).w[0];
    }
    EACH(i, UNIT_ROWS) {
        const Point bin = point_of(0, unit.rows.first + i, unit.columns.first);
        cells[i] = i < unit.rows.taps ? winner_of(args, bins, bin, cells[i], terms + i) : -1;
    }
    const uint above = tile.corner.h * WIDTH, band = min(TILE_H, HEIGHT - tile.corner.h) * WIDTH;
    EACH(i, UNIT_ROWS) {
        const int next = min(i + 1, UNIT_ROWS - 1);
        const uint cell = cells[i];
        if (next > i && cells[next] == cells[i]) terms[next] += terms[i];
        else if (cell - above < band) paint(args, brush, cell / (uint)WIDTH, cell % (uint)WIDTH, terms[i]);
    }
}

#endif

INLINE void store_tile(const Args args, GLOBAL uchar* to, Tile tile, LOCAL const Canvas* canvas, bool is_painted) {
    for (int at = LOCAL_ID; at < TILE_CELLS; at += WORK_GROUP) {
        count rest = at;
        int c = CHANNELS_LAST ? take(&rest, BLOCK) : 0;
        const int w = tile.corner.w + take(&rest, TILE_W), h = tile.corner.h + (CHANNELS_LAST ? (int)rest : take(&rest, TILE_H));
        c += tile.block * BLOCK + (CHANNELS_LAST ? 0 : (int)rest);
        if (c < CHANNELS && h < HEIGHT && w < WIDTH) {
            store_total(args, to, tile, AT(DST, tile.image, c, h, w), is_painted ? total_at(canvas, at) : 0.0f);
        }
    }
}

KERNEL(NAME) {
    SHARED List list;
    SHARED Canvas canvas;
    const Tile tile = own_tile(args);
    const Span turns = busy_turns(args, ARRAY(1), tile, &list);
    if (EXITS_EARLY(!turns.taps)) {
        store_tile(args, TOTALS, tile, &canvas, false);
        return;
    }
    const int stop = turns.first + turns.taps, c = tile.block * BLOCK + LOCAL_ID % BLOCK;
    const bool paints = c < CHANNELS && LOCAL_ID < WORK_GROUP / BLOCK * BLOCK;
    for (int at = LOCAL_ID; at < TILE_CELLS; at += WORK_GROUP) canvas.peak[at] = canvas.low[at] = canvas.high[at] = 0;

    ROLLED for (int visit = 0; visit < 2; visit++) {
        const Brush brush = {&canvas, tile.corner, LOCAL_ID % BLOCK, visit == 0};
        int turn = turns.first;
        do {
            const uint units = list_boxes(args, ARRAY(1), tile, turn, stop, &list);
            ROLLED for (uint number = LOCAL_ID / BLOCK; paints && number < units; number += WORK_GROUP / BLOCK) {
                const Unit unit = unit_at(&list, number);
                const offset first = AT(SRC, box_at(args, tile, turn + unit.slot), c, unit.rows.first, unit.columns.first);
                paint_unit(args, ARRAY(0), ARRAY(2), first, tile, list.bins + unit.slot, unit, brush);
            }
            BARRIER();
        } while ((turn += WORK_GROUP) < stop);
    }
    store_tile(args, TOTALS, tile, &canvas, true);
}
