// Sums of powers that cannot overflow or underflow.

#if PTX

// Within two units in the last place, or of 2^-22 near 1. Subnormal numbers count as zero.
INLINE float rough_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float rough_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

#else

INLINE float rough_log2(float x) { return log2(x); }
INLINE float rough_exp2(float x) { return exp2(x); }

#endif

// The number total * 2^exponent. Zero has the exponent NOTHING, and infinity and NaN its negative.
typedef struct { float total, exponent; } Scaled;

#define NOTHING (-1e30f)

INLINE Scaled scaled(float total, float exponent) {
    const Scaled s = {total, exponent};
    return s;
}

// The sum, in units of the larger exponent.
INLINE Scaled add_scaled(Scaled a, Scaled b) {
    const float lesser = rough_exp2(-fabs(a.exponent - b.exponent));
    return a.exponent < b.exponent ? scaled(fma(a.total, lesser, b.total), b.exponent)
                                   : scaled(fma(b.total, lesser, a.total), a.exponent);
}

// What rounding took from b when it was added to a. It goes unmeasured in the rare sums that change the unit.
INLINE Scaled lost_in_scaled(Scaled a, Scaled b, Scaled total) {
    const float lost = b.total - (total.total - a.total);
    return scaled(a.exponent == b.exponent && fabs(lost) < INFINITE ? lost : 0.0f, total.exponent);
}

INLINE float multiplied_out(float x, int power) {
    const float square = x * x, fourth = square * square;
    return (power & 1 ? x : 1.0f) * (power & 2 ? square : 1.0f) * (power & 4 ? fourth : 1.0f) * (power & 8 ? fourth * fourth : 1.0f);
}
