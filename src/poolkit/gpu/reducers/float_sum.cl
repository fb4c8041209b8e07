// The sum of floats, or if it DIVIDES their mean.
// With GUARDS_RANGE, a second sum of shrunken terms cannot overflow, and stands in for the first if that does.

#define CAN_SCALE
#define SHRINKING 4294967296.0f

typedef struct { float sums[1 + GUARDS_RANGE]; } Tally;

#define EACH_SUM(i) EACH(i, 1 + GUARDS_RANGE)

INLINE Tally tally_of_real(float x) {
    Tally t;
    EACH_SUM(i) t.sums[i] = i ? x * (1 / SHRINKING) : x;
    return t;
}

INLINE Tally no_cells(void) { return tally_of_real(-0.0f); }

INLINE Tally tally_of(const Args args, word bits, int at) { return tally_of_real(to_float(bits)); }

INLINE Tally merged(Tally a, Tally b) {
    EACH_SUM(i) a.sums[i] += b.sums[i];
    return a;
}

INLINE Tally times(Tally t, float factor) {
    EACH_SUM(i) t.sums[i] *= factor;
    return t;
}

INLINE Tally lost_in(Tally a, Tally b, Tally total) {
    EACH_SUM(i) {
        const float lost = b.sums[i] - (total.sums[i] - a.sums[i]);
        a.sums[i] = fabs(lost) < INFINITE ? lost : 0.0f;
    }
    return a;
}

INLINE result result_of(const Args args, Tally t, int cells, int divisor) {
    const bool is_shrunken = GUARDS_RANGE && !(fabs(t.sums[0]) < INFINITE);
    const float total = is_shrunken ? t.sums[GUARDS_RANGE] : t.sums[0];
    // A 16-bit result hides the rounding of the reciprocal.
    const float x = !DIVIDES ? total : RESULT_SIZE == 2 ? total * (1.0f / divisor) : total / divisor;
    return stored_real(args, is_shrunken ? x * SHRINKING : x);
}
