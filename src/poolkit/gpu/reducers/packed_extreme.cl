// In place of extreme.cl and lanes.cl, where one instruction compares elements as they are stored.
// Each word has one 32-bit lane or two 16-bit lanes. Floats need an NVIDIA device, whose maximum can keep a NaN.

#define WORDS ((LANES * SIZE + 3) / 4)
#define PAIRS (SIZE < 4 && (LANES > 1 || FLOAT))
// Bytes ride in the high halves of 16-bit lanes, where whatever lies below them cannot change the order.
#define SPREAD (SIZE == 1 && LANES > 1 ? 2 : 1)
#define WORST (MINIMUM ? (FLOAT ? INFINITY_BITS : MASK ^ BIAS) : (FLOAT ? SIGN | INFINITY_BITS : BIAS))

typedef struct { uint w[WORDS * SPREAD]; } Total;

#if MINIMUM
#define BEST min
#define BEST_PTX "min"
#else
#define BEST max
#define BEST_PTX "max"
#endif
#define BEST_AS(type, a, b) asm(BEST_PTX type " %0, %0, %1;" : "+r"(a) : "r"(b))

INLINE uint best_word(uint a, uint b) {
#if FLOAT == 23
    float x = as_float(a);
    asm(BEST_PTX ".NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(as_float(b)));
    a = as_uint(x);
#elif FLOAT == 10
    BEST_AS(".NaN.f16x2", a, b);
#elif FLOAT
    BEST_AS(".NaN.bf16x2", a, b);
#elif !PAIRS
    a = (uint)BEST((int)a, (int)b);
#elif PTX >= 90 && SIGNED
    BEST_AS(".s16x2", a, b);
#elif PTX >= 90
    BEST_AS(".u16x2", a, b);
#elif SIGNED
    a = ((uint)BEST((int)a, (int)b) & 0xFFFF0000u) | (uint)BEST((int)(a << 16), (int)(b << 16)) >> 16;
#else
    a = (BEST(a, b) & 0xFFFF0000u) | BEST(a << 16, b << 16) >> 16;
#endif
    return a;
}

INLINE Total total_of(Packet cell) {
    Total t;
    cell = canonical(cell);
    EACH(i, WORDS) {
        t.w[i] = PAIRS ? cell.w[i] : (uint)to_int(get(cell, i, SIZE));
        if (SPREAD == 2) t.w[WORDS * (SPREAD - 1) + i] = cell.w[i] << 8;
    }
    return t;
}

INLINE Total identity(void) { return total_of(packet_of(EVERY(WORST))); }

INLINE Total lift(const Args args, Packet cell, int at) { return total_of(cell); }

INLINE Total combine(Total a, Total b) {
    EACH(i, WORDS * SPREAD) a.w[i] = best_word(a.w[i], b.w[i]);
    return a;
}

// A schedule that KEEPS_CELLS stores this in place of a Total, which may take twice the room.
INLINE Packet best_cell(Total t) {
    Packet p = packet_of(0);
    EACH(i, WORDS) p.w[i] = SPREAD == 1 ? t.w[i] : (t.w[i] & 0xFF00FF00u) | (t.w[WORDS * (SPREAD - 1) + i] >> 8 & 0x00FF00FFu);
    return p;
}

INLINE Packet results_of(const Args args, Total t, int cells, int divisor) {
    // The instruction is what makes every NaN the same NaN, so a lone cell must go through it too.
    const Packet best = best_cell(FLOAT && cells == 1 ? combine(t, identity()) : t);
    Packet p = best;
    if (REQUANTISES) EACH(i, LANES) put(&p, i, SIZE, stored_element(args, get(best, i, SIZE)));
    return p;
}
