// The variance, or if it TAKES_ROOT the standard deviation. Tallies merge by the formula of Chan, Golub and LeVeque.
//
// The mean is measured from a pivot, which is one of the cells, so a large mean cancels nothing. If the type's
// squares could leave the range of a float, the pivot is the largest cell, and its power of two is the unit.

#define SCALES (FLOAT && FLOAT != 10)
#define cells_in(tally) (tally).cells

typedef struct {
    word pivot;     // The bits of a float32, or an integer with BIAS added.
    float mean;
    float squares;  // Their sum, about the mean.
    int cells;
} Tally;

// The unit's exponent, as a float stores it.
INLINE int exponent_of(Tally t) { return SCALES ? clamp_int((int)(t.pivot >> 23 & 0xFF), 1, 253) : SIZE == 8 ? 127 + 32 : 127; }

INLINE float with_exponent(int exponent) { return as_float((uint)max(exponent, 0) << 23); }

INLINE Tally no_cells(void) {
    const Tally t = {0, 0.0f, 0.0f, 0};
    return t;
}

// A cell that is not finite makes the squares NaN.
INLINE Tally tally_of(const Args args, word bits, int at) {
    const float x = FLOAT ? to_float((uint)bits) : 0.0f;
    const Tally t = {FLOAT ? (word)as_uint(x) : bits ^ BIAS, 0.0f, x - x, 1};
    return t;
}

// From the pivot of a to that of b, in the unit of a.
INLINE float between_pivots(Tally a, Tally b) {
    const float inverse = with_exponent(254 - exponent_of(a));
    if (FLOAT) return as_float((uint)b.pivot) * inverse - as_float((uint)a.pivot) * inverse;
    return (b.pivot < a.pivot ? -(float)(a.pivot - b.pivot) : (float)(b.pivot - a.pivot)) * inverse;
}

INLINE Tally merged(Tally first, Tally second) {
    const bool swaps = SCALES ? second.pivot << 1 > first.pivot << 1 : first.cells == 0;
    const Tally a = swaps ? second : first, b = swaps ? first : second;
    const float ratio = with_exponent(127 + exponent_of(b) - exponent_of(a));
    const float distance = between_pivots(a, b) + (b.mean * ratio - a.mean);
    const float shift = distance * rough_quotient((float)b.cells, (float)max(a.cells + b.cells, 1));
    const float added = fma(distance * shift, (float)a.cells, b.squares * ratio * ratio);
    const Tally t = {a.pivot, a.mean + shift, a.squares + added, a.cells + b.cells};
    return t;
}

// It goes unmeasured in the rare sums that change the unit.
INLINE Tally lost_in(Tally a, Tally b, Tally total) {
    const float added = total.squares - a.squares;
    a.squares = 0.0f;
    const Tally lost = {total.pivot, 0.0f, exponent_of(a) == exponent_of(total) ? merged(a, b).squares - added : 0.0f, 0};
    return lost;
}

INLINE result result_of(const Args args, Tally t, int cells, int divisor) {
    const float unit = with_exponent(exponent_of(t));
    const float variance = t.squares / (float)max(t.cells - DDOF, 1);
    return stored_real(args, TAKES_ROOT ? sqrt(variance) * unit : variance * unit * unit);
}
