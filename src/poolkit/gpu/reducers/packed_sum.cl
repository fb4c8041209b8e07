// After integer_sum.cl and in place of lanes.cl, for SHORT_SUMS of four or more bytes. They go two to a word.

#define SUMS (LANES / 2)

typedef struct { uint w[SUMS]; } Total;

INLINE Total identity(void) {
    Total t;
    EACH(i, SUMS) t.w[i] = 0;
    return t;
}

INLINE Total lift(const Args args, Packet cell, int at) {
    Total t;
    cell = canonical(cell);
    EACH(i, SUMS) t.w[i] = (cell.w[i / 2] ^ EVERY(BIAS)) >> (i % 2 * 8) & 0x00FF00FFu;
    return t;
}

INLINE Total combine(Total a, Total b) {
    EACH(i, SUMS) a.w[i] += b.w[i];
    return a;
}

// If every divisor is 2^DIVISOR_SHIFT, both lanes of a word are rounded to even at once.
// That adds just under a half, and the last bit of the quotient.
INLINE Packet shifted_means(const Args args, Total t, int cells, int divisor) {
    const uint ones = 0x00010001u;
    const uint parity = TIES_STORED || !(BIASED_ZERO & 1) ? 0 : ones;
    Packet p = packet_of(0);
    EACH(i, SUMS) {
        const uint total = t.w[i] + BIASED_ZERO * (uint)(divisor - cells) * ones;
        const uint odd = (total >> DIVISOR_SHIFT ^ parity) & ones;
        const uint mean = (total + (uint)(divisor / 2 - 1) * ones + odd) >> DIVISOR_SHIFT;
        p.w[i / 2] |= ((mean & 0x00FF00FFu) ^ BIAS * ones) << (i % 2 * 8);
    }
    return p;
}

INLINE Packet results_of(const Args args, Total t, int cells, int divisor) {
    if (DIVISOR_SHIFT) return shifted_means(args, t, cells, divisor);
    Packet p = packet_of(0);
    EACH(i, LANES) {
        const Tally total = t.w[i / 4 * 2 + i % 2] >> (i / 2 % 2 * 16) & 0xFFFF;
        put_wide(&p, i, RESULT_SIZE, result_of(args, total, cells, divisor));
    }
    return p;
}
