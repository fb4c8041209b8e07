// Exact integer means, and requantisation.

// Whether a tie that was rounded up to `up` belongs one lower. `origin` is the rule's zero.
#define TIE_GOES_DOWN(up, origin) (TIES_EVEN ? (((up) ^ (origin)) & 1) != 0 : (up) <= (origin))

// Round a real value, given in output steps, add the zero point and saturate.
INLINE uint store_steps(const Args args, float steps) {
    steps = fmin(fmax(steps, -131072.0f), 131072.0f);
    const float nearest = rint(steps), excess = steps - nearest;
    int stored = (int)nearest + ZERO_OUT;
    if (!TIES_EVEN || TIES_STORED) {
        const int up = stored + (excess == 0.5f);
        stored = up - (fabs(excess) == 0.5f && TIE_GOES_DOWN(up, TIES_STORED ? 0 : ZERO_OUT));
    }
    return (uint)clamp_int(stored, -(int)BIAS, (int)(MASK - BIAS)) & MASK;
}

// The stored form of total / divisor, where total sums stored values less their zero point.
INLINE uint requantise(const Args args, float total, float divisor) {
    return store_steps(args, divide_rn(multiply_rn(total, RATIO), divisor));
}

// The exactly rounded mean of values that were summed with BIAS added.
INLINE uint integer_mean(const Args args, sum total, uint divisor) {
    const sum origin = TIES_STORED ? BIAS : (uint)ZERO_IN + BIAS;
    const sum numerator = total + divisor / 2;
    // A 16-bit division by a constant is one multiplication.
    sum mean = SHORT_SUMS ? (sum)((ushort)numerator / (ushort)divisor) : numerator / divisor;
    if (divisor % 2 == 0) mean -= mean * divisor == numerator && TIE_GOES_DOWN(mean, origin);
    return (uint)mean ^ BIAS;
}
