// A tile in local memory, to which work-items add with integer atomics. Those give the same sum in any order.
//
// The terms are painted twice. The first visit measures the largest on each cell. The second adds each as a 64-bit
// number that has PRECISION bits from the top of that largest term down; the planner leaves room for the carries.

#define INFINITY_32 0x7F800000u
#define PEAK(cell) (cell)
#define LOW(cell) ((cell) + CAPACITY)  // Under an infinite peak, this has a bit for each sign that an infinity had.
#define HIGH(cell) ((cell) + 2 * CAPACITY)
#define ON_CANVAS(c, y, x) (CHANNELS_LAST ? ((y) * TILE_W + (x)) * BLOCK + (c) : (c) * PLANE_PITCH + (y) * TILE_W + (x))

typedef struct { LOCAL uint* channel; Point corner; bool measures; } Brush;

INLINE int exponent_of(uint size) { return max((int)(size >> 23), 1); }

// A term that falls outside the tile is another group's.
INLINE void paint(const Args args, Brush brush, int h, int w, float term) {
    const uint y = h - brush.corner.h, x = w - brush.corner.w;
    const uint size = as_uint(term) & 0x7FFFFFFFu;
    if (y >= (uint)TILE_H || x >= (uint)TILE_W || !size) return;
    LOCAL uint* cell = brush.channel + ON_CANVAS(0, y, x);
    if (brush.measures) {
        atomic_max(PEAK(cell), size);
        return;
    }
    const uint peak = *PEAK(cell);
    if (peak >= INFINITY_32) {
        if (size == INFINITY_32) atomic_or(LOW(cell), term < 0 ? 2u : 1u);
        return;
    }
    const u64 mantissa = size - ((uint)(exponent_of(size) - 1) << 23);
    const u64 magnitude = mantissa << (PRECISION - 24) >> min(exponent_of(peak) - exponent_of(size), 63);
    const u64 fixed = term < 0 ? 0 - magnitude : magnitude;
    const uint low = (uint)fixed;
    const uint before = low ? atomic_add(LOW(cell), low) : 0;
    atomic_add(HIGH(cell), (uint)(fixed >> 32) + (before + low < low));
}

INLINE float total_at(const Args args, LOCAL const uint* cell) {
    const uint peak = *PEAK(cell);
    if (!peak) return 0.0f;
    const uint low = *LOW(cell);
    if (peak >= INFINITY_32) return as_float(peak > INFINITY_32 || low == 3 ? 0x7FFFFFFFu : INFINITY_32 | low >> 1 << 31);
    return ldexp((float)(i64)((u64)*HIGH(cell) << 32 | low), exponent_of(peak) - 126 - PRECISION);
}

// A work-item stores every PHASES-th cell of one column, so that it needs no division for each.
INLINE void store_canvas(OPERANDS, Tile tile, LOCAL const uint* canvas, bool is_painted) {
    const int height = min(TILE_H, HEIGHT - tile.corner.h);
    for (int item = LOCAL_ID; item < BLOCK * TILE_W * PHASES; item += WORK_GROUP) {
        count rest = item;
        const int inner = CHANNELS_LAST ? TAKE(&rest, BLOCK) : 0;
        const int x = TAKE(&rest, TILE_W);
        const int phase = CHANNELS_LAST ? (int)rest : TAKE(&rest, PHASES);
        const int c = CHANNELS_LAST ? inner : (int)rest;
        if (tile.block * BLOCK + c >= MAP_CHANNELS || tile.corner.w + x >= WIDTH) continue;
        offset at = AT(DST, tile.image, tile.block * BLOCK + c, tile.corner.h + phase, tile.corner.w + x);
        for (int y = phase; y < height; y += PHASES, at += PHASES * DST_H) {
            store_total(WITH_OPERANDS, tile, at, is_painted ? total_at(args, canvas + ON_CANVAS(c, y, x)) : 0.0f);
        }
    }
}
