// As integer_sum.cl, for 64-bit integers. Their sum has 128 bits.

typedef struct { u64 low, high; } Tally;

INLINE Tally wide(u64 low, u64 high) {
    const Tally t = {low, high};
    return t;
}

INLINE Tally no_cells(void) { return wide(0, 0); }

INLINE Tally tally_of(const Args args, word bits, int at) { return wide(bits ^ BIAS, 0); }

INLINE Tally merged(Tally a, Tally b) { return wide(a.low + b.low, a.high + b.high + (a.low + b.low < a.low)); }

// The sum without the bias of so many cells, in two's complement.
INLINE Tally unbiased(Tally t, int cells) {
    const Tally bias = wide(BIAS * cells, SIGNED ? cells / 2 : 0);
    return wide(t.low - bias.low, t.high - bias.high - (t.low < bias.low));
}

INLINE bool overflows(Tally t, int cells) {
    const Tally total = unbiased(t, cells);
    return total.high != (SIGNED ? (u64)((i64)total.low >> 63) : 0);
}

INLINE float real_sum(Tally t, int cells) {
    const Tally total = unbiased(t, cells);
    if (!overflows(t, cells)) return SIGNED ? (float)(i64)total.low : (float)total.low;
    return (float)(i64)(total.high << 32 | total.low >> 32) * 4294967296.0f;
}

INLINE result result_of(const Args args, Tally t, int cells, int divisor) {
    if (RESULT_FLOAT) return stored_real(args, DIVIDES ? divide_rn(real_sum(t, cells), (float)divisor) : real_sum(t, cells));
    if (!DIVIDES) return (result)unbiased(t, cells).low;
    // This is long division, 32 bits at a time.
    const u64 upper = t.high << 32 | t.low >> 32;
    const u64 lower = upper % (uint)divisor << 32 | (uint)t.low;
    const u64 down = upper / (uint)divisor << 32 | lower / (uint)divisor;
    const uint twice_rest = 2 * (uint)(lower % (uint)divisor);
    const bool is_up = twice_rest == (uint)divisor ? !TIE_GOES_DOWN(down + 1, BIAS) : twice_rest > (uint)divisor;
    return stored_mean(args, down + is_up, is_up);
}
