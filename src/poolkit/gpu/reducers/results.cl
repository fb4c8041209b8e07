// From numbers to the bits that are stored. The result's element has RESULT_SIZE and RESULT_FLOAT.
// A window without data gives the mark EMPTY. With AVOIDS_MARK, any other that would is moved just BELOW or ABOVE it.

#if RESULT_SIZE == 8
typedef u64 result;
#else
typedef uint result;
#endif

#define RESULT_SIGN ((result)1 << (8 * RESULT_SIZE - 1))
#define RESULT_MASK (RESULT_SIGN | (RESULT_SIGN - 1))
#define RESULT_NAN (RESULT_SIGN - 1)
#define REAL_MARK decode_float((uint)((result)EMPTY & RESULT_MASK), RESULT_FLOAT)

INLINE bool is_mark(const Args args, result bits) {
    return RESULT_FLOAT ? decode_float((uint)bits, RESULT_FLOAT) == REAL_MARK : !((bits ^ (result)EMPTY) & RESULT_MASK);
}

// Every NaN becomes the same NaN. NVIDIA's arithmetic gives no other.
INLINE result stored_real(const Args args, float x) {
    if (!PTX && x != x) return RESULT_NAN;
    const result bits = encode_float(x, RESULT_FLOAT);
    if (AVOIDS_MARK && is_mark(args, bits)) return x < REAL_MARK ? (result)BELOW : (result)ABOVE;
    return bits;
}

// Whether a tie that was rounded up to `up` belongs one lower. `origin` is the rule's zero.
#define TIE_GOES_DOWN(up, origin) (TIES_EVEN ? (((up) ^ (origin)) & 1) != 0 : (up) <= (origin))

// This rounds a real value that is given in output steps, adds the zero point and saturates.
INLINE uint store_steps(const Args args, float steps) {
    steps = fmin(fmax(steps, -131072.0f), 131072.0f);
    const float nearest = rint(steps);
    const float excess = steps - nearest;
    int stored = (int)nearest + ZERO_OUT;
    if (!TIES_EVEN || TIES_STORED) {
        const int up = stored + (excess == 0.5f);
        stored = up - (fabs(excess) == 0.5f && TIE_GOES_DOWN(up, TIES_STORED ? 0 : ZERO_OUT));
    }
    return (uint)(clamp_int(stored, -(int)BIAS, (int)(MASK - BIAS)) & MASK);
}

// The stored form of total / divisor, where total sums stored values less their zero point.
INLINE uint requantise(const Args args, float total, float divisor) {
    return store_steps(args, divide_rn(multiply_rn(total, RATIO), divisor));
}

// The result that has the value of one input element.
INLINE result stored_element(const Args args, word bits) {
    if (is_nan(bits)) return RESULT_NAN;
    if (REQUANTISES) return requantise(args, (float)(to_int(bits) - ZERO_IN), 1.0f);
    if (!RESULT_FLOAT) return SIGNED ? (result)to_int(bits) : (result)bits;
    if (FLOAT == RESULT_FLOAT) return (result)bits;
    return stored_real(args, FLOAT ? to_float((uint)bits) : SIGNED ? (float)to_int(bits) : (float)bits);
}

// A mean of integers that had BIAS added, and which was rounded up if `is_up`.
INLINE result stored_mean(const Args args, word mean, bool is_up) {
    const result bits = RESULT_SIZE == SIZE ? (result)(mean ^ BIAS) : stored_element(args, mean ^ BIAS);
    if (AVOIDS_MARK && is_mark(args, bits)) return is_up ? (result)BELOW : (result)ABOVE;
    return bits;
}
