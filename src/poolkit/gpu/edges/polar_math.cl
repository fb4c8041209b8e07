// Magnitude and phase of one gradient. ops/edges/angles.py has the method and the constants.

#define ROUNDER 12582912.0f  // Adding it leaves the nearest integer at the bottom of a small float's mantissa.
#define ROUNDER_BITS 0x4B400000
#define PI 3.14159265358979f

CONSTANT uint boundaries[] = {BOUNDARY_FRACTIONS};

INLINE float odd_polynomial(float t, const float* coefficients, int terms) {
    float total = coefficients[terms - 1];
    EACH(i, terms - 1) total = fma(total, t * t, coefficients[terms - 2 - i]);
    return total * t;
}

// Exactly rounded, and saturated at the top of a type of 16 or 32 bits.
INLINE uint integer_magnitude(int gx, int gy, int bits) {
    const uint top = (1u << (bits - 1)) - 1;
    if (L1_NORM) return min(min(absolute(gx), top) + min(absolute(gy), top), top);
    const float x = (float)gx, y = (float)gy, rough = rough_root(fma(x, x, y * y));
    // Rounded a shade low, the root is right or one short, and the exact square tells which.
    if (bits == 16) {
        const int root = (int)as_uint(rough - 0.05f + ROUNDER) - ROUNDER_BITS;
        const int excess = (int)((uint)(gx * gx) + (uint)(gy * gy) - (uint)root * (uint)root);
        return min((uint)(root + (excess > root)), top);
    }
    const u64 square = (u64)((i64)gx * gx) + (u64)((i64)gy * gy);
    i64 root = (uint)rough;
    root += (int)rint(rough_quotient((float)(i64)(square - (u64)root * (u64)root), 2.0f * fmax(rough, 1.0f)) - 0.25f);
    root += (i64)(square - (u64)root * (u64)root) > root;
    root -= root > 0 && (i64)(square - (u64)root * (u64)root) <= -root;
    return (uint)min(root, (i64)top);
}

INLINE uint integer_phase(int gx, int gy, int bits) {
    const float coefficients[] = {ATAN_IN_STEPS};
    const float x = fabs((float)gx), y = fabs((float)gy);
    const float estimate = odd_polynomial(rough_quotient(fmin(x, y), fmax(fmax(x, y), 1.0f)), coefficients, 6);
    // The nearest whole step, for the signed phase, or the degree below, for the unsigned one.
    const float shifted = PHASE_SIGNED ? estimate : estimate - 0.5f, rounded = shifted + ROUNDER;
    const float excess = shifted - (rounded - ROUNDER);
    const uint ax = absolute(gx), ay = absolute(gy), low = min(ax, ay), high = max(ax, ay);
    // Axes and diagonals lie on the unsigned boundaries and are common, so they must not take the slow path.
    const bool on_line = !PHASE_SIGNED && (low == 0 || low == high);
    int angle = (int)as_uint(rounded) - ROUNDER_BITS;
    if (fabs(excess) > 0.5f - DOUBT && !on_line) {
        const int k = angle + (excess > 0);
        angle = k - (k > 0 && (u64)low * boundaries[2 * k + 1] <= (u64)high * boundaries[2 * k]);
    }
    // In half steps, an angle strictly between two boundaries is odd; reflections then truncate rightly.
    const int octant = PHASE_SIGNED ? 32 : 90;
    if (!PHASE_SIGNED) angle = !on_line ? 2 * angle + 1 : low ? octant : 0;
    if (bits == 16 ? y > x : ay > ax) angle = 2 * octant - angle;
    if (gx < 0 && !(WRAPS_AT_180 && gy == 0)) angle = 4 * octant - angle;
    if (gy < 0) angle = (PHASE_SIGNED ? 8 : 4) * octant - angle;
    return PHASE_SIGNED ? angle : angle >> 1;
}

INLINE float float_magnitude(float x, float y) {
    x = fabs(x), y = fabs(y);
    if (L1_NORM) return x + y;
    // Scaling by a power of two keeps the squares in range and changes no digit.
    const float high = fmax(x, y), huge = as_float(217u << 23), tiny = as_float(37u << 23);
    const bool large = high > 1e15f, small = high < 1e-15f;
    const float into = large ? tiny : small ? huge : 1.0f;
    x *= into, y *= into;
    return sqrt(fma(x, x, y * y)) * (large ? huge : small ? tiny : 1.0f);
}

INLINE float float_phase(float gx, float gy) {
    const float coefficients[] = {ATAN_FINE};
    const float x = fabs(gx), y = fabs(gy), low = fmin(x, y), high = fmax(x, y);
    float angle = odd_polynomial(high == 0 ? 0.0f : low == high ? 1.0f : low / high, coefficients, 9);
    if (y > x) angle = PI / 2 - angle;
    if (PHASE_SIGNED ? gx < 0 : (gx < 0 && gy > 0) || (gx > 0 && gy < 0)) angle = PI - angle;
    if (PHASE_SIGNED && gy < 0) angle = 2 * PI - angle;
    return x + y != x + y ? x + y : fmin(angle, LARGEST_PHASE);
}
