// In place of pooling/reducer.cl, for one lane: sums of blocks, and reductions that skip a no-data value.

#if FLOAT && !IDEMPOTENT
typedef float term;
#elif IDEMPOTENT
typedef int term;
#else
typedef signed_sum term;
#endif

typedef struct { term x; int cells; } Total;

// Floats in IEEE order as integers, and back.
INLINE uint ordered(uint bits) { return FLOAT && bits & SIGN ? bits ^ (SIGN - 1) : bits; }

INLINE Total identity(void) {
    const Total t = {IDEMPOTENT ? (MAXIMUM ? -0x7FFFFFFF - 1 : 0x7FFFFFFF) : 0, 0};
    return t;
}

INLINE Total lift_cell(const Args args, Packet cell) {
    const uint bits = cell.w[0], nodata = (uint)NODATA & MASK;
    const bool nan = FLOAT && (bits & ~SIGN) > INFINITY_BITS;
    if (SKIPS && (SKIPS_NAN ? nan : FLOAT ? to_float(bits) == to_float(nodata) : bits == nodata)) return identity();
    const int key = nan ? (MAXIMUM ? 0x7FFFFFFF : -0x7FFFFFFF - 1) : to_int(ordered(bits));
    const Total t = {FLOAT && !IDEMPOTENT ? (term)to_float(bits) : (term)key, 1};
    return t;
}

#define lift(cell, at) lift_cell(args, cell)

INLINE Total combine(Total a, Total b) {
    a.x = !IDEMPOTENT ? a.x + b.x : (b.x > a.x) == MAXIMUM ? b.x : a.x;
    a.cells += b.cells;
    return a;
}

INLINE Packet finish(const Args args, Total t, int cells, int divisor) {
    u64 bits = (u64)(i64)EMPTY;
    if (t.cells) {
#if IDEMPOTENT
        bits = FLOAT && (t.x == 0x7FFFFFFF || t.x == -0x7FFFFFFF - 1) ? NAN_BITS : ordered((uint)t.x & MASK);
#elif FLOAT
        bits = SUMS ? as_uint(t.x) : from_float(t.x / t.cells);
#else
        bits = SUMS ? (u64)(i64)t.x : integer_mean(args, (sum)t.x + (sum)BIAS * t.cells, t.cells);
#endif
    }
    const Packet p = {{(uint)bits, (uint)(bits >> 32), 0, 0}};
    return p;
}
