// Reading boxes, and the geometry of their bins. All of it is in float32, in the reference's order.

typedef struct { int image; float x1, y1, x2, y2; } Box;

#define LARGEST 3.4028234663852886e38f

// A float64 as the nearest finite float32, by its bits, since a device need not have float64.
INLINE float narrow_double(u64 bits, bool* exact) {
    const int exponent = (int)(bits >> 52 & 0x7FF) - 1075;
    const u64 mantissa = (bits & 0xFFFFFFFFFFFFFul) | 0x10000000000000ul;
    *exact = !(bits << 1) || (!(bits & 0x1FFFFFFF) && exponent > -100);
    const float size = exponent == 972 ? INFINITE : fmin(ldexp((float)mantissa, exponent), LARGEST);
    return bits >> 63 ? -size : size;
}

INLINE float box_number(GLOBAL const uchar* at, bool* exact) {
    const Packet p = load_global(at, BOX_SIZE);
    const u64 bits = (u64)p.w[1] << 32 | p.w[0];
    const int unused = 64 - 8 * BOX_SIZE;
    *exact = true;
    if (BOX_FLOAT) return BOX_SIZE == 8 ? narrow_double(bits, exact) : decode_float(p.w[0], BOX_FLOAT);
    return BOX_SIGNED ? (float)((i64)(bits << unused) >> unused) : (float)bits;
}

// An invalid box raises the flag, and lies far off image 0.
INLINE Box read_box(const Args args, GLOBAL const uchar* boxes, GLOBAL uint* status, int index) {
    float numbers[5];
    bool exact[5], valid = true;
    EACH(i, 5) {
        numbers[i] = box_number(boxes + ((offset)index * BOX_ROW + (offset)i * BOX_COLUMN), exact + i);
        valid &= fabs(numbers[i]) < INFINITE;
    }
    const Box nowhere = {0, -LARGEST, -LARGEST, -LARGEST, -LARGEST};
    if (!(valid && exact[0] && numbers[0] >= 0 && numbers[0] < (float)IMAGES && numbers[0] == floor(numbers[0]))) {
        RAISE(INVALID);
        return nowhere;
    }
    const Box box = {(int)numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]};
    return box;
}

INLINE float scaled(const Args args, float coordinate) {
    return fmin(fmax(multiply_rn(coordinate, SCALE), -FARTHEST), FARTHEST);
}

// One axis of a box: where it starts on the map, and the length that its bins are cut from.
typedef struct { float start, length; int samples; } Side;

#if ALIGNS

#define SAMPLES(side) (SAMPLING_RATIO > 0 ? SAMPLING_RATIO : (side).samples)

INLINE Side side_of(const Args args, float near, float far, int bins) {
    const float start = scaled(args, near) - 0.5f * ALIGNED, extent = scaled(args, far) - 0.5f * ALIGNED - start;
    const float step = divide_rn(ALIGNED ? extent : fmax(extent, 1.0f), (float)bins);
    const Side side = {start, step, SAMPLING_RATIO > 0 ? SAMPLING_RATIO : (int)fmin(fmax(ceil(step), 0.0f), (float)MAX_SAMPLES)};
    return side;
}

INLINE float position_of(Side side, int bin, int number) {
    const float into_bin = divide_rn(multiply_rn(number + 0.5f, side.length), (float)SAMPLES(side));
    return side.start + multiply_rn((float)bin, side.length) + into_bin;
}

// The two cells around a sample and their weights. A sample off the map is not `inside`.
typedef struct { bool inside; int cells[2]; float weights[2]; } Sample;

INLINE Sample sample_of(Side side, int bin, int number, int size) {
    const float position = position_of(side, bin, number);
    const float clamped = fmin(fmax(position, 0.0f), (float)(size - 1));
    const int low = (int)clamped;
    const float fraction = clamped - (float)low;
    const Sample s = {position >= -1.0f && position <= (float)size, {low, min(low + 1, size - 1)}, {1.0f - fraction, fraction}};
    return s;
}

#else

INLINE Side side_of(const Args args, float near, float far, int bins) {
    const float start = round(scaled(args, near));
    const float extent = fmax(DISJOINT ? round(scaled(args, far - near)) : round(scaled(args, far)) - start + 1.0f, 1.0f);
    const Side side = {start, DISJOINT ? extent : divide_rn(extent, (float)bins), 0};
    return side;
}

// The first cell of a bin, or with `end` the one past its last.
INLINE int bin_edge(Side side, int bin, int end, int bins, int size) {
    const float steps = (float)(bin + end);
    const float edge = multiply_rn(DISJOINT ? divide_rn(steps, (float)bins) : steps, side.length);
    return (int)fmin(fmax((end && !DISJOINT ? ceil(edge) : floor(edge)) + side.start, 0.0f), (float)size);
}

#endif
