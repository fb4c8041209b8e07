// In place of reducer.cl, for Lp pooling. WHOLE is the POWER if that is to be multiplied out, and else 0.
// With UNSCALED, a float holds the power of every cell, or the power is infinite.

#define NOT_A_NUMBER as_float(0x7FFFFFFFu)

typedef struct { Scaled x[LANES]; } Total;

INLINE Total identity(void) {
    Total t;
    EACH(i, LANES) t.x[i] = scaled(0.0f, UNSCALED ? 0.0f : NOTHING);
    return t;
}

INLINE Total padding(const Args args) { return identity(); }

INLINE Scaled power_of(float x) {
    const float size = fabs(x), sign = !(x < 0) ? 1.0f : ODD ? -1.0f : REFUSES_NEGATIVES ? NOT_A_NUMBER : 1.0f;
    if (UNSCALED) return scaled(LARGEST ? size : sign * multiplied_out(size, WHOLE), 0.0f);
    if (!(size > 0 && size < INFINITE)) return scaled(sign * size, size == 0 ? NOTHING : -NOTHING);
    const bool is_small = FLOAT != 10 && size < 1e-30f;
    const uint bits = as_uint(is_small ? size * 16777216.0f : size);
    const float mantissa = as_float(bits & 0x7FFFFFu | 0x3F800000u), exponent = (float)((int)(bits >> 23) - (is_small ? 151 : 127));
    if (WHOLE) return scaled(sign * multiplied_out(mantissa, WHOLE), exponent * POWER);
    return scaled(sign, (exponent + rough_log2(mantissa)) * POWER);
}

INLINE Total lift(Packet cell, int at) {
    Total t;
    EACH(i, LANES) t.x[i] = power_of(to_float(get(cell, i, SIZE)));
    return t;
}

INLINE Total combine(Total a, Total b) {
    EACH(i, LANES) {
        // As integers, magnitudes keep their order and NaN is the largest.
        if (LARGEST) a.x[i].total = as_float(max(as_uint(a.x[i].total), as_uint(b.x[i].total)));
        else if (UNSCALED) a.x[i].total += b.x[i].total;
        else a.x[i] = add_scaled(a.x[i], b.x[i]);
    }
    return a;
}

INLINE float root_of(float total, float exponent) {
    if (WHOLE != 1 && total < 0) return NOT_A_NUMBER;
    if (total == 0 || !(fabs(total) < INFINITE)) return total;
    const float shift = WHOLE ? rint(exponent / POWER) : exponent / POWER, whole = floor(shift);
    const float root = WHOLE == 1 ? total : WHOLE == 2 ? sqrt(total) : exp2(shift - whole + log2(total) / POWER);
    return UNSCALED ? root : ldexp(root, (int)whole);
}

INLINE Packet finish(const Args args, Total t, int cells, int divisor) {
    Packet p = packet_of(0);
    EACH(i, LANES) {
        const float total = t.x[i].total;
        const float result = LARGEST ? total : root_of(DIVIDES ? total / divisor : total, t.x[i].exponent);
        put(&p, i, SIZE, result != result ? NAN_BITS : from_float(result));
    }
    return p;
}
