// The Lp norm. WHOLE is the POWER if that is to be multiplied out, and else 0. If it is infinite, the norm is the
// LARGEST magnitude. With UNSCALED, a float holds the power of every cell, so the exponents are not used.

#define NOT_A_NUMBER as_float(0x7FFFFFFFu)

typedef Scaled Tally;

INLINE Tally no_cells(void) { return scaled(0.0f, UNSCALED ? 0.0f : NOTHING); }

INLINE Tally tally_of(const Args args, word bits, int at) {
    const float x = to_float(bits);
    const float size = fabs(x);
    const float sign = !(x < 0) ? 1.0f : ODD ? -1.0f : REFUSES_NEGATIVES ? NOT_A_NUMBER : 1.0f;
    if (UNSCALED) return scaled(LARGEST ? size : sign * multiplied_out(size, WHOLE), 0.0f);
    if (!(size > 0 && size < INFINITE)) return scaled(sign * size, size == 0 ? NOTHING : -NOTHING);
    // A number that may be subnormal is scaled up first, so that its bits give its exponent.
    const bool is_small = FLOAT != 10 && size < 1e-30f;
    const uint normal = as_uint(is_small ? size * 16777216.0f : size);
    const float mantissa = as_float(normal & 0x7FFFFFu | 0x3F800000u);
    const float exponent = (float)((int)(normal >> 23) - (is_small ? 151 : 127));
    if (WHOLE) return scaled(sign * multiplied_out(mantissa, WHOLE), exponent * POWER);
    return scaled(sign, (exponent + rough_log2(mantissa)) * POWER);
}

INLINE Tally merged(Tally a, Tally b) {
    // As integers, magnitudes keep their order and NaN is the largest.
    if (LARGEST) return scaled(as_float(max(as_uint(a.total), as_uint(b.total))), 0.0f);
    return UNSCALED ? scaled(a.total + b.total, 0.0f) : add_scaled(a, b);
}

#define lost_in lost_in_scaled

INLINE float root_of(float total, float exponent) {
    if (WHOLE != 1 && total < 0) return NOT_A_NUMBER;
    if (total == 0 || !(fabs(total) < INFINITE)) return total;
    const float shift = WHOLE ? rint(exponent / POWER) : exponent / POWER;
    const float whole = floor(shift);
    const float root = WHOLE == 1 ? total : WHOLE == 2 ? sqrt(total) : exp2(shift - whole + log2(total) / POWER);
    return UNSCALED ? root : ldexp(root, (int)whole);
}

INLINE result result_of(const Args args, Tally t, int cells, int divisor) {
    const float norm = LARGEST ? t.total : root_of(DIVIDES ? t.total / divisor : t.total, t.exponent);
    return norm != norm ? RESULT_NAN : stored_real(args, norm);
}
