// The first maximum of some terms, and its place. NaN is above all else, and the two zeros are equal.

typedef struct { float x[LANES]; int at[LANES]; } Total;

// `at` is the place of the first term to come, which wins if all are minus infinity.
INLINE Total before(int at) {
    Total total;
    EACH(lane, LANES) total.x[lane] = -INFINITE, total.at[lane] = at;
    return total;
}

INLINE bool is_above(float a, float b) { return !(a <= b) & (b == b); }

// Terms must come in the order of their places.
INLINE void consider(Total* total, int lane, float term, int at) {
    const bool wins = is_above(term, total->x[lane]);
    total->x[lane] = wins ? term : total->x[lane], total->at[lane] = wins ? at : total->at[lane];
}

INLINE Total combine(Total a, Total b) {
    EACH(lane, LANES) {
        const bool wins = b.at[lane] < a.at[lane] ? !is_above(a.x[lane], b.x[lane]) : is_above(b.x[lane], a.x[lane]);
        if (wins) a.x[lane] = b.x[lane], a.at[lane] = b.at[lane];
    }
    return a;
}
