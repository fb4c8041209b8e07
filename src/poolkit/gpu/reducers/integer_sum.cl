// The exact sum of integers of up to 32 bits, or if it DIVIDES their exactly rounded mean.
// Each term has BIAS added, which makes it positive. With SHORT_SUMS, a total fits 16 bits.

#if WIDE_SUMS
typedef u64 Tally;
typedef i64 signed_sum;
#else
typedef uint Tally;
typedef int signed_sum;
#endif

#define BIASED_ZERO ((uint)ZERO_IN + BIAS)

INLINE Tally no_cells(void) { return 0; }

INLINE Tally tally_of(const Args args, word bits, int at) { return bits ^ BIAS; }

INLINE Tally merged(Tally a, Tally b) { return a + b; }

INLINE result integer_mean(const Args args, Tally total, uint divisor) {
    const Tally origin = TIES_STORED ? BIAS : BIASED_ZERO;
    const Tally numerator = total + divisor / 2;
    // A 16-bit division by a constant is one multiplication.
    Tally mean = SHORT_SUMS ? (Tally)((ushort)numerator / (ushort)divisor) : numerator / divisor;
    if (divisor % 2 == 0) mean -= mean * divisor == numerator && TIE_GOES_DOWN(mean, origin);
    return stored_mean(args, (word)mean, mean * divisor > total);
}

INLINE result result_of(const Args args, Tally t, int cells, int divisor) {
    const Tally zero = BIASED_ZERO;
    const signed_sum total = (signed_sum)(t - zero * cells);
    if (REQUANTISES) return requantise(args, (float)total, (float)divisor);
    if (RESULT_FLOAT) return stored_real(args, DIVIDES ? divide_rn((float)total, (float)divisor) : (float)total);
    // The cells that count but did not go in are real zeros.
    return DIVIDES ? integer_mean(args, t + zero * divisor - zero * cells, divisor) : (result)total;
}
