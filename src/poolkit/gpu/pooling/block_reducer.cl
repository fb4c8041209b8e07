// The arithmetic of block reduction. The element of common/element.cl is the result's, or half of a 64-bit one.
// The input's has the prefix IN_. A `key` is an integer in the order of the input's values.

#define IN_BITS (8 * IN_SIZE)
#define IN_SIGN ((word)1 << (IN_BITS - 1))
#define IN_BIAS (IN_SIGNED ? IN_SIGN : 0)
#define IN_MASK (IN_SIGN | (IN_SIGN - 1))
#define NODATA_BITS ((word)NODATA & IN_MASK)
#define WIDE (IN_SIZE == 8)
#define KEY_SIGN ((word)1 << (8 * sizeof(key) - 1))
#define LOWEST ((key)(IN_SIGNED ? KEY_SIGN : 0))
#define HIGHEST ((key)~LOWEST)

INLINE bool is_nan(word bits) { return IN_FLOAT && (bits & (IN_SIGN - 1)) > (IN_SIGN - 1) >> IN_FLOAT << IN_FLOAT; }

INLINE bool is_data(const Args args, word bits) {
    if (SKIPS_NAN) return !is_nan(bits);
    return !SKIPS_VALUE || (bits != NODATA_BITS && !(IN_FLOAT && ((bits | NODATA_BITS) & (IN_SIGN - 1)) == 0));
}

// NaN wins a max or min, and sorts last. Only those two tell -0 from 0.
INLINE key key_of(word bits) {
    if (!IN_FLOAT) return (key)((bits ^ IN_BIAS) - IN_BIAS);
    const key magnitude = (key)(bits & (IN_SIGN - 1));
    if (is_nan(bits)) return OP == MIN ? LOWEST : HIGHEST;
    return bits & IN_SIGN ? -magnitude - (OP == MIN || OP == MAX) : magnitude;
}

INLINE float real_of(key k) {
    if (!IN_FLOAT) return (float)k;
    if (k == LOWEST || k == HIGHEST) return as_float(0x7FFFFFFFu);
    return decode_float((uint)(k >= 0 ? (word)k : (word)(-k - (OP == MIN || OP == MAX)) | IN_SIGN), IN_FLOAT);
}

INLINE u64 stored_real(const Args args, float x) {
    const uint bits = x != x ? NAN_BITS : from_float(x);
    const float empty = to_float((uint)EMPTY & MASK);
    return AVOIDS_NODATA && to_float(bits) == empty ? (u64)(x < empty ? BELOW : ABOVE) : bits;
}

INLINE u64 stored_key(const Args args, key k) { return FLOAT ? stored_real(args, real_of(k)) : (u64)k; }

// Sums wrap. That of 64-bit integers is made exact by the sum of their top halves.
typedef struct {
#if OP == MAX || OP == MIN
    key best;
#elif IN_FLOAT
    float x;
#else
    sum x;
#if WIDE
    u64 high;
#endif
#endif
    uint cells;
} Total;

#if OP == MAX || OP == MIN

INLINE Total total_of(word bits, uint cells) {
    const Total t = {cells ? key_of(bits) : OP == MAX ? LOWEST : HIGHEST, cells};
    return t;
}

INLINE Total combine(Total a, Total b) {
    const Total t = {(b.best > a.best) == (OP == MAX) ? b.best : a.best, a.cells + b.cells};
    return t;
}

INLINE u64 finish(const Args args, Total t) { return stored_key(args, t.best); }

#elif IN_FLOAT

INLINE Total total_of(word bits, uint cells) {
    const Total t = {cells ? decode_float(bits, IN_FLOAT) : 0.0f, cells};
    return t;
}

INLINE Total combine(Total a, Total b) {
    const Total t = {a.x + b.x, a.cells + b.cells};
    return t;
}

INLINE u64 finish(const Args args, Total t) { return stored_real(args, OP == SUM ? t.x : t.x / t.cells); }

#else

INLINE Total total_of(word bits, uint cells) {
    Total t;
    t.x = cells ? (sum)key_of(bits) : 0, t.cells = cells;
#if WIDE
    t.high = cells ? (u64)(key_of(bits) >> 32) : 0;
#endif
    return t;
}

INLINE Total combine(Total a, Total b) {
    a.x += b.x, a.cells += b.cells;
#if WIDE
    a.high += b.high;
#endif
    return a;
}

// The mean, rounded down. Adding IN_BIAS to every cell makes the sum positive.
INLINE key floor_mean(Total t) {
#if WIDE
    const u64 low = t.x - (t.high << 32), high = t.high + (low >> 32) + (IN_BIAS >> 32) * t.cells;
    return (key)((high / t.cells << 32 | (high % t.cells << 32 | (uint)low) / t.cells) - IN_BIAS);
#else
    return (key)((t.x + (sum)IN_BIAS * t.cells) / t.cells - IN_BIAS);
#endif
}

INLINE u64 finish(const Args args, Total t) {
    if (OP == SUM && !FLOAT) return (u64)(signed_sum)t.x;
    const key down = floor_mean(t);
    const uint rest = (uint)(t.x - (sum)down * t.cells);
    if (FLOAT) {
        // Near zero, the whole part and the fraction would cancel.
        const bool fits = !WIDE || (IN_SIGNED ? (u64)down + 1 < 2 : down == 0);
        const float total = fits ? (float)(signed_sum)t.x : (float)down * t.cells + rest;
        return stored_real(args, OP == SUM ? total : divide_rn(total, (float)t.cells));
    }
    const bool up = 2 * rest == t.cells ? (TIES_EVEN ? (down & 1) != 0 : down >= 0) : 2 * rest > t.cells;
    if (AVOIDS_NODATA && down + (key)up == key_of(NODATA_BITS)) return (u64)(up ? BELOW : ABOVE);
    return (u64)(down + (key)up);
}

#endif
