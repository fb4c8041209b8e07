// The meaning of an element's bits. SIZE is its bytes; FLOAT is 0, or the bits of its mantissa.

#define BITS (8 * SIZE)
#define SIGN (1u << (BITS - 1))
#define MASK (SIGN | (SIGN - 1))
#define EVERY(bits) ((uint)(bits) * (0xFFFFFFFFu / MASK))
#define INFINITY_BITS ((SIGN - 1) >> FLOAT << FLOAT)
#define NAN_BITS (SIGN - 1)
#define BIAS (SIGNED ? SIGN : 0u)

INLINE int to_int(uint bits) { return SIGNED ? (int)(bits << (32 - BITS)) >> (32 - BITS) : (int)bits; }

INLINE float decode_float(uint bits, int mantissa) {
    return mantissa == 10 ? half_to_float(bits) : as_float(mantissa == 7 ? bits << 16 : bits);
}

INLINE float to_float(uint bits) { return FLOAT ? decode_float(bits, FLOAT) : (float)to_int(bits); }

INLINE uint from_float(float x) {
    const uint bits = as_uint(x);
    if (FLOAT == 7) return x != x ? 0x7FFFu : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return FLOAT == 10 ? float_to_half(x) : bits;
}
