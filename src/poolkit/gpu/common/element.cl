// The meaning of an element's bits. SIZE is its bytes; FLOAT is 0, or the bits of its mantissa.

#define BITS (8 * SIZE)
#define SIGN (1u << (BITS - 1))
#define MASK (SIGN | (SIGN - 1))
#define EVERY(bits) ((uint)(bits) * (0xFFFFFFFFu / MASK))
#define INFINITY_BITS ((SIGN - 1) >> FLOAT << FLOAT)
#define NAN_BITS (SIGN - 1)
#define BIAS (SIGNED ? SIGN : 0u)

INLINE int to_int(uint bits) { return SIGNED ? (int)(bits << (32 - BITS)) >> (32 - BITS) : (int)bits; }

// Any byte but zero is a true bool. This makes each of a packet's 0 or 1.
INLINE Packet canonical(Packet p) {
    if (BOOLEAN) EACH(i, 4) p.w[i] = (((p.w[i] & 0x7F7F7F7Fu) + 0x7F7F7F7Fu) | p.w[i]) >> 7 & 0x01010101u;
    return p;
}

INLINE float decode_float(uint bits, int mantissa) {
    return mantissa == 10 ? half_to_float(bits) : as_float(mantissa == 7 ? bits << 16 : bits);
}

INLINE float to_float(uint bits) { return FLOAT ? decode_float(bits, FLOAT) : (float)to_int(bits); }

INLINE uint from_float(float x) {
#if FLOAT == 7 && PTX >= 80
    ushort rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(x));
    return rounded;
#else
    const uint bits = as_uint(x);
    if (FLOAT == 7) return x != x ? 0x7FFFu : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return FLOAT == 10 ? float_to_half(x) : bits;
#endif
}
