// In place of reducer.cl, for generalised means in teams.cl. The power is an array, which takes up a parameter.

#define LOADED(args) with_power(args, ARRAY(1))

INLINE Args with_power(Args args, GLOBAL const uchar* power) {
    EXPONENT = *(GLOBAL const float*)power;
    return args;
}

// With SLOPES, also the sum of the powers times their cells' logarithms, in the same units.
typedef struct {
    Scaled x[LANES];
#if SLOPES
    float weighted[LANES];
#endif
} Total;

INLINE Total identity(void) {
    Total t;
    EACH(i, LANES) t.x[i] = scaled(0.0f, NOTHING);
#if SLOPES
    EACH(i, LANES) t.weighted[i] = 0.0f;
#endif
    return t;
}

#define lift(cell, at) powers_of(args, cell)

INLINE Total powers_of(const Args args, Packet cell) {
    Total t;
    EACH(i, LANES) {
        const float x = to_float(get(cell, i, SIZE)), logarithm = rough_log2(x < FLOOR ? FLOOR : x);
        // An infinity takes the largest exponent, and a NaN stays one.
        t.x[i] = scaled(1.0f, logarithm * EXPONENT > -NOTHING ? -NOTHING : logarithm * EXPONENT);
#if SLOPES
        t.weighted[i] = logarithm;
#endif
    }
    return t;
}

INLINE Total combine(Total a, Total b) {
    EACH(i, LANES) {
#if SLOPES
        a.weighted[i] = add_scaled(scaled(a.weighted[i], a.x[i].exponent), scaled(b.weighted[i], b.x[i].exponent)).total;
#endif
        a.x[i] = add_scaled(a.x[i], b.x[i]);
    }
    return a;
}

INLINE float log2_mean(const Args args, Scaled sum) { return (sum.exponent + log2(sum.total / PLANE_CELLS)) / EXPONENT; }

INLINE Packet finish(const Args args, Total t, int cells, int divisor) {
    Packet p = packet_of(0);
    EACH(i, LANES) put(&p, i, SIZE, from_float(exp2(log2_mean(args, t.x[i]))));
    return p;
}

#if NOTES
INLINE void write_notes(const Args args, GLOBAL uchar* to, int n, int c, Total t) {
    EACH(i, LANES) {
        GLOBAL float* notes = (GLOBAL float*)to + ((offset)n * CHANNELS + c + i) * NOTES;
        const float logarithm = log2_mean(args, t.x[i]), mean = exp2(logarithm);
        notes[MEAN] = mean, notes[SLOPE] = 0.0f, notes[POWER] = EXPONENT;
#if SLOPES
        notes[SLOPE] = (t.weighted[i] / t.x[i].total - logarithm) * 0.69314718f * mean / EXPONENT;
#endif
    }
}
#endif
