// The reducers for boxes whose terms are real values times weights: their sum, or if it TAKES_MAXIMUM the first
// largest and its place. Besides what lanes.cl needs, they have:
//
//   no_terms_from(at)                   the Tally before the term whose place is `at`
//   with_term(t, value, weight, at)     that with one more term, which must come in the order of the places

// An element in steps from real zero.
INLINE float real_of(const Args args, word bits) { return to_float(bits) - (FLOAT ? 0.0f : (float)ZERO_IN); }

#if TAKES_MAXIMUM  // NaN is above all else, and the two zeros are equal.

typedef struct { float x; int at; } Tally;

// The first term wins if all are minus infinity.
INLINE Tally no_terms_from(int at) {
    const Tally t = {-INFINITE, at};
    return t;
}

INLINE bool is_above(float a, float b) { return !(a <= b) & (b == b); }

INLINE Tally with_term(Tally t, float value, float weight, int at) {
    const float term = ALIGNS ? multiply_rn(value, weight) + 0.0f : value;
    const bool wins = is_above(term, t.x);
    const Tally next = {wins ? term : t.x, wins ? at : t.at};
    return next;
}

INLINE Tally merged(Tally a, Tally b) {
    const bool wins = b.at < a.at ? !is_above(a.x, b.x) : is_above(b.x, a.x);
    return wins ? b : a;
}

INLINE int place_in(Tally t) { return t.at; }

INLINE result result_of(const Args args, Tally t, int cells, int divisor) {
    return !FLOAT ? requantise(args, t.x, 1.0f) : t.x != t.x ? RESULT_NAN : stored_real(args, t.x);
}

#else

typedef float Tally;

INLINE Tally no_terms_from(int at) { return 0.0f; }

// Integers must give the same bytes on every device, so their products are rounded.
INLINE Tally with_term(Tally t, float value, float weight, int at) { return FLOAT ? fma(value, weight, t) : t + multiply_rn(value, weight); }

INLINE Tally merged(Tally a, Tally b) { return a + b; }

INLINE Tally lost_in(Tally a, Tally b, Tally total) {
    const float lost = b - (total - a);
    return fabs(lost) < INFINITE ? lost : 0.0f;
}

INLINE result result_of(const Args args, Tally t, int cells, int divisor) {
    return FLOAT ? stored_real(args, t * (1.0f / divisor)) : requantise(args, t, (float)divisor);
}

#endif

INLINE Tally no_cells(void) { return no_terms_from(0x7FFFFFFF); }

INLINE Tally tally_of(const Args args, word bits, int at) { return with_term(no_terms_from(at), real_of(args, bits), 1.0f, at); }
