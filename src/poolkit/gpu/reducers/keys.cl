// A key is an integer that is in the order of the input's values. NaN is the highest, or for a MINIMUM the lowest.
// Only with SIGNED_ZEROS is -0 under 0.

#if SIGNED
typedef signed_word key;
#else
typedef word key;
#endif

#define LOWEST_KEY ((key)(SIGNED ? (word)1 << (8 * sizeof(word) - 1) : 0))
#define HIGHEST_KEY ((key)~LOWEST_KEY)

INLINE key key_of(word bits) {
    if (!FLOAT) return (key)to_int(bits);
    if (is_nan(bits)) return MINIMUM ? LOWEST_KEY : HIGHEST_KEY;
    const key magnitude = (key)(bits & (SIGN - 1));
    return bits & SIGN ? -magnitude - SIGNED_ZEROS : magnitude;
}

INLINE word bits_of(key k) {
    if (!FLOAT) return (word)k & MASK;
    if (k == LOWEST_KEY || k == HIGHEST_KEY) return NAN_BITS;
    return k >= 0 ? (word)k : (word)(-k - SIGNED_ZEROS) | SIGN;
}
