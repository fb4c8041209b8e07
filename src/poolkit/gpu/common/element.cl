// The meaning of an element's bits. SIZE is its bytes; FLOAT is 0, or the bits of its mantissa.

#if SIZE == 8
typedef u64 word;
typedef i64 signed_word;
#else
typedef uint word;
typedef int signed_word;
#endif

#define BITS (8 * SIZE)
#define SIGN ((word)1 << (BITS - 1))
#define MASK (SIGN | (SIGN - 1))
#define EVERY(bits) ((uint)(bits) * (0xFFFFFFFFu / (uint)MASK))
#define INFINITY_BITS ((SIGN - 1) >> FLOAT << FLOAT)
#define NAN_BITS (SIGN - 1)
#define BIAS (SIGNED ? SIGN : (word)0)

INLINE signed_word to_int(word bits) {
    const int unused = 8 * (int)sizeof(word) - BITS;
    return SIGNED ? (signed_word)(bits << unused) >> unused : (signed_word)bits;
}

// Any byte but zero is a true bool. This makes each of a packet's 0 or 1.
INLINE Packet canonical(Packet p) {
    if (BOOLEAN) EACH(i, 4) p.w[i] = (((p.w[i] & 0x7F7F7F7Fu) + 0x7F7F7F7Fu) | p.w[i]) >> 7 & 0x01010101u;
    return p;
}

INLINE word element_of(Packet p, int i) { return (word)get_wide(canonical(p), i, SIZE); }

INLINE bool is_nan(word bits) { return FLOAT && (bits & (SIGN - 1)) > INFINITY_BITS; }

INLINE float decode_float(uint bits, int mantissa) {
    return mantissa == 10 ? half_to_float(bits) : as_float(mantissa == 7 ? bits << 16 : bits);
}

INLINE uint float_to_bfloat(float x) {
#if PTX >= 80
    ushort rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(x));
    return rounded;
#else
    const uint bits = as_uint(x);
    return x != x ? 0x7FFFu : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
}

INLINE uint encode_float(float x, int mantissa) {
    return mantissa == 10 ? float_to_half(x) : mantissa == 7 ? float_to_bfloat(x) : as_uint(x);
}

INLINE float to_float(uint bits) { return FLOAT ? decode_float(bits, FLOAT) : (float)to_int(bits); }

INLINE uint from_float(float x) { return encode_float(x, FLOAT); }
