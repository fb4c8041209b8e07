// The norm and the activation of a chain. A work-item has OWN neighbouring channels.

typedef struct { float mean[OWN], scale[OWN], shift[OWN]; } Norm;

// A work-item's entries in one row of a table that has a column for each channel.
INLINE void load_entries(const Args args, GLOBAL const uchar* table, int row, int c, float* entries) {
    const int each = OWN % TABLE_LANES == 0 ? TABLE_LANES : 1;
    EACH(first, OWN / each) {
        const Packet p = load_global(table + ((offset)row * CHANNELS + c + first * each) * 4, 4 * each);
        EACH(i, each) entries[first * each + i] = as_float(p.w[i]);
    }
}

INLINE Norm norm_of(OPERANDS, int c) {
    Norm norm = {{0.0f}, {0.0f}, {0.0f}};
#if NORMALISES
    load_entries(args, ARRAY(TABLE), ROW_OF_MEAN, c, norm.mean);
    load_entries(args, ARRAY(TABLE), ROW_OF_SCALE, c, norm.scale);
    load_entries(args, ARRAY(TABLE), ROW_OF_SHIFT, c, norm.shift);
#endif
    return norm;
}

// Of factor * x.
INLINE float exponential(float x, float factor) {
    x *= factor * 1.44269504f;
#if PTX
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return exp2(x);
#endif
}

// NaN stays.
INLINE float rectified(float z) {
#if PTX >= 80
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(z));
    return z;
#else
    return z < 0 ? 0.0f : z;
#endif
}

// A 16-bit result hides a rough division.
INLINE float divided(float a, float b) { return SIZE == 2 ? rough_quotient(a, b) : a / b; }

typedef struct { float value, term; } Activated;

// A cell's activation, and `grad` times its slope. What a kernel does not use is never compiled.
INLINE Activated activated(const Args args, Norm norm, int lane, float x, float grad) {
    const float z = NORMALISES ? fma(x - norm.mean[lane], norm.scale[lane], norm.shift[lane]) : x;
#if IS_IDENTITY
    const Activated a = {z, grad};
#elif IS_RELU
    const Activated a = {rectified(z), z <= 0 ? 0.0f : grad};
#elif IS_RELU6
    const Activated a = {z > 6 ? 6.0f : rectified(z), z <= 0 || z >= 6 ? 0.0f : grad};
#elif IS_LEAKY_RELU
    const Activated a = {z > 0 ? z : z * LEAK, z > 0 ? grad : grad * LEAK};
#elif IS_HARDSWISH
    const float gate = fmin(fmax(z + 3, 0.0f), 6.0f) * (1.0f / 6);
    const Activated a = {z * gate, z <= -3 ? 0.0f : z < 3 ? grad * fma(z, 1.0f / 3, 0.5f) : grad};
#elif IS_GELU
    const float series[TAIL_TERMS] = {TAIL_SERIES};
    const float bell = exponential(z * z, -0.5f);
    const float inverse = rough_quotient(1.0f, fabs(z) + 4);
    float sum = series[TAIL_TERMS - 1];
    EACH(i, TAIL_TERMS - 1) sum = fma(sum, fma(inverse, 8.0f, -1.0f), series[TAIL_TERMS - 2 - i]);
    const float tail = bell * inverse * sum;
    const float gate = z < 0 ? tail : 1 - tail;
    const Activated a = {z * gate, grad * fma(z * bell, 0.39894228f, gate)};
#else
    const float inner = IS_SILU ? z : z * fma(z * z, TANH_CUBIC, TANH_LINEAR);
    const float rise = IS_SILU ? z : z * fma(z * z, 3 * TANH_CUBIC, TANH_LINEAR);
    const float denominator = exponential(inner, -1.0f) + 1;
    const float gate = divided(1.0f, denominator);
    const Activated a = {divided(z, denominator), grad * gate * fma(rise, 1 - gate, 1.0f)};
#endif
    return a;
}
