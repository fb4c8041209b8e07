// The arithmetic of pooling, apart from any schedule. A cell is LANES elements in a packet.
//
//   identity()          the accumulator of no cells
//   padding(args)       the accumulator of one cell outside the input
//   lift(cell, at)      the accumulator of one cell, whose place in its plane is `at`
//   combine(a, b)       the cells of a, then those of b
//   finish(args, total, cells, divisor)   the stored result; `cells` went in, padding included
//   place_of(total, lane)   with INDICES, the `at` of the best cell

#define WORDS ((LANES * SIZE + 3) / 4)

#if IDEMPOTENT

INLINE uint requantise_stored(const Args args, uint bits) {
    return REQUANTISES ? requantise(args, (float)(to_int(bits) - ZERO_IN), 1.0f) : bits;
}

#endif

#if INDICES  // The first maximum or minimum, and its place.

// Equal values have equal ranks, both zeros and all NaNs included. A tag is the higher the earlier its place, and
// ends in the sign, which a zero's rank has lost. Up to 2^15 SHORT_PLACES, a narrow rank and its tag share a word.
#define ONE_WORD (SHORT_PLACES && SIZE < 4)
#define LAST_PLACE (ONE_WORD ? 0x7FFF : 0x7FFFFFFF)
#define NAN_RANK ((int)INFINITY_BITS + 1)
#define UNSIGNED_OFFSET (SIZE == 2 && !SIGNED ? 0x8000 : 0)

typedef struct { int w[ONE_WORD ? LANES : 2 * LANES]; } Total;

#define RANK_OF(t, i) (ONE_WORD ? (t).w[i] >> 16 : (t).w[i])
#define TAG_OF(t, i) (ONE_WORD ? (uint)(t).w[i] & 0xFFFF : (uint)(t).w[(ONE_WORD ? 0 : LANES) + (i)])
#define KEY_OF(t, i) ((i64)((u64)(uint)RANK_OF(t, i) << 32 | TAG_OF(t, i)))

INLINE void set_lane(Total* t, int i, int rank, uint tag) {
    if (ONE_WORD) t->w[i] = (int)((uint)rank * 0x10000 + tag);
    else t->w[i] = rank, t->w[(ONE_WORD ? 0 : LANES) + i] = (int)tag;
}

INLINE Total identity(void) {
    Total t;
    EACH(i, LANES) set_lane(&t, i, ONE_WORD ? -0x8000 : -0x7FFFFFFF - 1, 0);
    return t;
}

INLINE Total lift(Packet cell, int at) {
    Total t;
    EACH(i, LANES) {
        const uint bits = get(canonical(cell), i, SIZE), negative = FLOAT ? bits >> (BITS - 1) : 0;
        const int magnitude = (int)(bits & (SIGN - 1)), integer = to_int(bits) - UNSIGNED_OFFSET;
        const int number = negative == MAXIMUM ? -magnitude : magnitude;
        const int rank = !FLOAT ? (MAXIMUM ? integer : ~integer) : magnitude >= NAN_RANK ? NAN_RANK : number;
        set_lane(&t, i, rank, 2u * (LAST_PLACE - at) + negative);
    }
    return t;
}

INLINE Total combine(Total a, Total b) {
    EACH(i, LANES) {
        // Only an int32 can rank as low as the identity, and only some schedules combine out of order.
        const bool is_better = ANY_ORDER || (SIZE == 4 && !FLOAT) ? KEY_OF(b, i) > KEY_OF(a, i) : RANK_OF(b, i) > RANK_OF(a, i);
        if (ONE_WORD) a.w[i] = max(a.w[i], b.w[i]);
        else if (is_better) set_lane(&a, i, RANK_OF(b, i), TAG_OF(b, i));
    }
    return a;
}

INLINE int place_of(Total t, int lane) { return LAST_PLACE - (int)(TAG_OF(t, lane) >> 1); }

INLINE Packet finish(const Args args, Total t, int cells, int divisor) {
    Packet p = packet_of(0);
    EACH(i, LANES) {
        const int rank = RANK_OF(t, i);
        const uint bits = FLOAT ? absolute(rank) | (TAG_OF(t, i) & 1) * SIGN : (uint)((MAXIMUM ? rank : ~rank) + UNSIGNED_OFFSET) & MASK;
        put(&p, i, SIZE, FLOAT && rank == NAN_RANK ? NAN_BITS : requantise_stored(args, bits));
    }
    return p;
}

#elif IDEMPOTENT  // Max and min, on one 32-bit lane or two 16-bit lanes of each word.

#define NATIVE (FLOAT && PTX >= 80)
#define PAIRS (SIZE < 4 && (LANES > 1 || NATIVE))
// Bytes ride in the high halves of 16-bit lanes, where whatever lies below them cannot change the order.
#define SPREAD (SIZE == 1 && LANES > 1 ? 2 : 1)
#define WORST (MAXIMUM ? (FLOAT ? SIGN | INFINITY_BITS : BIAS) : (FLOAT ? INFINITY_BITS : MASK ^ BIAS))
#define NANS (SIGN - 1 - INFINITY_BITS)

typedef struct { uint w[WORDS * SPREAD]; } Total;

#if MAXIMUM
#define BEST max
#define BEST_PTX "max"
#else
#define BEST min
#define BEST_PTX "min"
#endif
#define BEST_AS(type, a, b) asm(BEST_PTX type " %0, %0, %1;" : "+r"(a) : "r"(b))

INLINE uint best_word(uint a, uint b) {
#if NATIVE && FLOAT == 23
    float x = as_float(a);
    asm(BEST_PTX ".NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(as_float(b)));
    a = as_uint(x);
#elif NATIVE && FLOAT == 10
    BEST_AS(".NaN.f16x2", a, b);
#elif NATIVE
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

// Without a NaN-propagating instruction, floats compare as integer keys: in IEEE order, every NaN the best.
INLINE uint ordered(uint bits) { return bits & SIGN ? bits ^ (SIGN - 1) : bits; }
INLINE uint key_of(uint bits) { return (ordered(bits) + (MAXIMUM ? 0u - NANS : NANS)) & MASK; }
INLINE uint bits_of(uint key) {
    const uint bits = ordered((key + (MAXIMUM ? NANS : 0u - NANS)) & MASK);
    return (bits & ~SIGN) > INFINITY_BITS ? NAN_BITS : bits;
}

INLINE Total lift(Packet cell, int at) {
    Total t;
    cell = canonical(cell);
    if (FLOAT && !NATIVE) {
        const Packet stored = cell;
        EACH(i, LANES) put(&cell, i, SIZE, key_of(get(stored, i, SIZE)));
    }
    EACH(i, WORDS) {
        t.w[i] = PAIRS ? cell.w[i] : (uint)to_int(get(cell, i, SIZE));
        if (SPREAD == 2) t.w[WORDS * (SPREAD - 1) + i] = cell.w[i] << 8;
    }
    return t;
}

INLINE Total identity(void) { return lift(packet_of(EVERY(WORST)), 0); }

INLINE Total combine(Total a, Total b) {
    EACH(i, WORDS * SPREAD) a.w[i] = best_word(a.w[i], b.w[i]);
    return a;
}

INLINE Packet best_cell(Total t) {
    Packet p = packet_of(0);
    EACH(i, WORDS) p.w[i] = SPREAD == 1 ? t.w[i] : (t.w[i] & 0xFF00FF00u) | (t.w[WORDS * (SPREAD - 1) + i] >> 8 & 0x00FF00FFu);
    const Packet keys = p;
    if (FLOAT && !NATIVE) EACH(i, LANES) put(&p, i, SIZE, bits_of(get(keys, i, SIZE)));
    return p;
}

INLINE Packet finish(const Args args, Total t, int cells, int divisor) {
    // The instruction is what makes every NaN the same NaN.
    const Packet best = best_cell(NATIVE && cells == 1 ? combine(t, identity()) : t);
    Packet p = best;
    if (REQUANTISES) EACH(i, LANES) put(&p, i, SIZE, requantise_stored(args, get(best, i, SIZE)));
    return p;
}

#elif FLOAT  // Means.

typedef struct { float x[LANES]; } Total;

INLINE Total identity(void) {
    Total t;
    EACH(i, LANES) t.x[i] = -0.0f;
    return t;
}

INLINE Total lift(Packet cell, int at) {
    Total t;
    EACH(i, LANES) t.x[i] = to_float(get(cell, i, SIZE));
    return t;
}

INLINE Total combine(Total a, Total b) {
    EACH(i, LANES) a.x[i] += b.x[i];
    return a;
}

INLINE Packet finish(const Args args, Total t, int cells, int divisor) {
    Packet p = packet_of(0);
    EACH(i, LANES) {
        // A 16-bit result hides the rounding of the reciprocal.
        const float x = !DIVIDES ? t.x[i] : SIZE == 2 ? t.x[i] * (1.0f / divisor) : t.x[i] / divisor;
        put(&p, i, SIZE, from_float(x));
    }
    return p;
}

#else  // Integer means. Short sums of bytes go two to a word.

#define PAIRS (SHORT_SUMS && LANES >= 4)
#define SUMS (PAIRS ? LANES / 2 : LANES)

typedef struct { sum w[SUMS]; } Total;

INLINE Total identity(void) {
    Total t;
    EACH(i, SUMS) t.w[i] = 0;
    return t;
}

INLINE Total lift(Packet cell, int at) {
    Total t;
    cell = canonical(cell);
    EACH(i, SUMS) t.w[i] = PAIRS ? (cell.w[i / 2] ^ EVERY(BIAS)) >> (i % 2 * 8) & 0x00FF00FFu : get(cell, i, SIZE) ^ BIAS;
    return t;
}

INLINE Total combine(Total a, Total b) {
    EACH(i, SUMS) a.w[i] += b.w[i];
    return a;
}

INLINE Packet finish(const Args args, Total t, int cells, int divisor) {
    const sum zero = (uint)ZERO_IN + BIAS;
    Packet p = packet_of(0);
    if (PAIRS && POWER_OF_TWO_SHIFT && TIES_EVEN && !REQUANTISES) {
        // Both lanes of a word at once: add just under a half, and the last bit of the quotient.
        const uint ones = 0x00010001u, parity = TIES_STORED || !(zero & 1) ? 0 : ones;
        EACH(i, SUMS) {
            const uint total = (uint)t.w[i] + (uint)zero * (uint)(divisor - cells) * ones;
            const uint odd = (total >> POWER_OF_TWO_SHIFT ^ parity) & ones;
            const uint mean = (total + (uint)(divisor / 2 - 1) * ones + odd) >> POWER_OF_TWO_SHIFT;
            p.w[i / 2] |= ((mean & 0x00FF00FFu) ^ BIAS * ones) << (i % 2 * 8);
        }
        return p;
    }
    EACH(i, LANES) {
        const sum total = PAIRS ? t.w[i / 4 * 2 + i % 2] >> (i / 2 % 2 * 16) & 0xFFFF : t.w[i];
        put(&p, i, SIZE, REQUANTISES ? requantise(args, (float)(signed_sum)(total - zero * cells), (float)divisor)
                                     : integer_mean(args, total + zero * divisor - zero * cells, divisor));
    }
    return p;
}

#endif

INLINE Total padding(const Args args) {
    return IDEMPOTENT || FLOAT ? identity() : lift(packet_of(EVERY(ZERO_IN & MASK)), 0);
}
