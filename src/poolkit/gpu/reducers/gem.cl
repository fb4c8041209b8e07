// The generalised mean of cells that are first raised to FLOOR.

// The power is an array, so that it can be learnt. A schedule reads it once, into the parameter EXPONENT.
#define PREPARED(channel) with_power(args, ARRAY(POWER))

INLINE Args with_power(Args args, GLOBAL const uchar* power) {
    EXPONENT = *(GLOBAL const float*)power;
    return args;
}

typedef struct {
    Scaled powers;
#if SLOPES
    float weighted;  // The sum of the powers times their cells' logarithms, in the same unit.
#endif
} Tally;

INLINE Tally weighing(Scaled powers, float weighted) {
    Tally t;
    t.powers = powers;
#if SLOPES
    t.weighted = weighted;
#endif
    return t;
}

#if SLOPES
#define WEIGHTED(t) scaled((t).weighted, (t).powers.exponent)
#else
#define WEIGHTED(t) (t).powers
#endif

INLINE Tally no_cells(void) { return weighing(scaled(0.0f, NOTHING), 0.0f); }

INLINE Tally tally_of(const Args args, word bits, int at) {
    const float x = to_float(bits);
    const float logarithm = rough_log2(x < FLOOR ? FLOOR : x);
    // An infinity takes the largest exponent, and a NaN stays one.
    return weighing(scaled(1.0f, logarithm * EXPONENT > -NOTHING ? -NOTHING : logarithm * EXPONENT), logarithm);
}

INLINE Tally merged(Tally a, Tally b) { return weighing(add_scaled(a.powers, b.powers), add_scaled(WEIGHTED(a), WEIGHTED(b)).total); }

INLINE Tally lost_in(Tally a, Tally b, Tally total) {
    return weighing(lost_in_scaled(a.powers, b.powers, total.powers), lost_in_scaled(WEIGHTED(a), WEIGHTED(b), WEIGHTED(total)).total);
}

INLINE float log2_mean(const Args args, Tally t, int cells) { return (t.powers.exponent + log2(t.powers.total / cells)) / EXPONENT; }

INLINE result result_of(const Args args, Tally t, int cells, int divisor) { return stored_real(args, exp2(log2_mean(args, t, cells))); }

#if NOTES

// A backward pass needs so many NOTES on each plane. They lie in the order of the results.
#define KEEP_NOTES(result_at, total, cells) \
    EACH(i, LANES) write_notes(args, (GLOBAL float*)ARRAY(NOTES) + ((result_at) / SIZE + i) * NOTES, (total).lanes[i].tally, cells)

INLINE void write_notes(const Args args, GLOBAL float* notes, Tally t, int cells) {
    const float logarithm = log2_mean(args, t, cells);
    const float mean = exp2(logarithm);
    notes[NOTE_MEAN] = mean;
    notes[NOTE_SLOPE] = SLOPES ? (WEIGHTED(t).total / t.powers.total - logarithm) * 0.69314718f * mean / EXPONENT : 0.0f;
    notes[NOTE_POWER] = EXPONENT;
}

#endif
