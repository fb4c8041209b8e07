// Reading boxes, and the geometry of their bins. All of it is in float32, in the reference's order.

#define LARGEST 3.4028234663852886e38f

// A float64 as the nearest finite float32, by its bits, since a device need not have float64.
INLINE float narrow_double(u64 bits, bool* exact) {
    const int exponent = (int)(bits >> 52 & 0x7FF) - 1075;
    const u64 mantissa = (bits & 0xFFFFFFFFFFFFFul) | 0x10000000000000ul;
    *exact = !(bits << 1) || (!(bits & 0x1FFFFFFF) && exponent > -100);
    const float size = exponent == 972 ? INFINITE : fmin(ldexp((float)mantissa, exponent), LARGEST);
    return bits >> 63 ? -size : size;
}

INLINE float box_number(const Args args, GLOBAL const uchar* rois, int index, int column, bool* exact) {
    const Packet p = load_global(rois + ((offset)index * BOX_ROW + (offset)column * BOX_COLUMN), BOX_SIZE);
    const u64 bits = (u64)p.w[1] << 32 | p.w[0];
    const int unused = 64 - 8 * BOX_SIZE;
    *exact = true;
    if (BOX_FLOAT) return BOX_SIZE == 8 ? narrow_double(bits, exact) : decode_float(p.w[0], BOX_FLOAT);
    return BOX_SIGNED ? (float)((i64)(bits << unused) >> unused) : (float)bits;
}

// An invalid row becomes a box far off image 0, which gives zeros and takes no gradient.
typedef struct { bool valid; int image; float numbers[COLUMNS - 1]; } Row;

INLINE Row read_row(const Args args, GLOBAL const uchar* rois, int index) {
    Row row;
    bool exact;
    const float batch = box_number(args, rois, index, 0, &exact);
    row.valid = exact & (batch >= 0) & (batch < (float)IMAGES) & (batch == floor(batch));
    EACH(i, COLUMNS - 1) {
        row.numbers[i] = box_number(args, rois, index, i + 1, &exact);
        row.valid &= fabs(row.numbers[i]) <= (ROTATED && i == 4 ? MAX_ANGLE : LARGEST);
    }
    row.image = row.valid ? (int)batch : 0;
    if (!row.valid) EACH(i, COLUMNS - 1) row.numbers[i] = ROTATED && i >= 2 ? 0.0f : -LARGEST;
    return row;
}

INLINE float scaled(const Args args, float coordinate) {
    return fmin(fmax(multiply_rn(coordinate, SCALE), -FARTHEST), FARTHEST);
}

#if ALIGNS

// One axis of a box: where it starts, the length of a bin, and the samples in one.
typedef struct { float start, length; int samples; } Side;

#define SAMPLES(side) (SAMPLING_RATIO > 0 ? SAMPLING_RATIO : (side).samples)

INLINE float extent_of(float extent) { return ALIGNED ? extent : fmax(extent, 1.0f); }

INLINE Side cut(const Args args, float start, float extent, int bins) {
    // As `sample_limits` in ops/roi/problem.py, but for the map of the box's level.
    const int limit = min(max(2 * max(HEIGHT, WIDTH) / bins + 1, MAX_SAMPLES), MAX_ADAPTIVE_SAMPLES);
    const float length = divide_rn(extent, (float)bins);
    const Side side = {start, length, (int)fmin(fmax(ceil(length), 0.0f), (float)limit)};
    return side;
}

INLINE Side side_of(const Args args, float near, float far, int bins) {
    const float start = scaled(args, near) - 0.5f * ALIGNED;
    return cut(args, start, extent_of(scaled(args, far) - 0.5f * ALIGNED - start), bins);
}

// Given the rounded reciprocal, which leaves the loops, one correction makes a quotient correctly rounded.
INLINE float position_of(Side side, int bin, int number) {
    const float samples = (float)SAMPLES(side), reciprocal = divide_rn(1.0f, samples);
    const float along = multiply_rn(number + 0.5f, side.length), rough = multiply_rn(along, reciprocal);
    const bool is_exact = SAMPLING_RATIO == 1 || SAMPLING_RATIO == 2;
    const float into_bin = is_exact ? rough : fma(fma(-rough, samples, along), reciprocal, rough);
    return side.start + multiply_rn((float)bin, side.length) + into_bin;
}

// The two cells around a position and their weights. Off the map it is not `inside`, but the cells exist.
typedef struct { bool inside; int cells[2]; float weights[2]; } Sample;

INLINE Sample sample_at(float position, int size) {
    const float clamped = fmin(fmax(position, 0.0f), (float)(size - 1));
    const int low = (int)clamped;
    const float fraction = clamped - (float)low;
    const Sample s = {position >= -1.0f && position <= (float)size, {low, min(low + 1, size - 1)}, {1.0f - fraction, fraction}};
    return s;
}

#else

// One axis of a box: where it starts, the length of a bin, and that of the box.
typedef struct { float start, length, extent; } Side;

INLINE Side side_of(const Args args, float near, float far, int bins) {
    const float start = round(scaled(args, near)), last = BY_POSITION ? 0.0f : 1.0f;
    const float extent = fmax(DISJOINT ? round(scaled(args, far - near)) : round(scaled(args, far)) - start + last, 1.0f);
    const Side side = {start, divide_rn(extent, (float)bins), extent};
    return side;
}

// The first cell of a bin, or with `end` the one past its last.
INLINE int bin_edge(Side side, int bin, int end, int bins, int limit) {
    const float steps = (float)(bin + end);
    const float edge = DISJOINT ? multiply_rn(divide_rn(steps, (float)bins), side.extent) : multiply_rn(steps, side.length);
    return (int)fmin(fmax((end && !DISJOINT ? ceil(edge) : floor(edge)) + side.start, 0.0f), (float)limit);
}

// Position-sensitive bins stop before the map's last row and column.
INLINE Span cells_of(Side side, int bin, int bins, int size) {
    const int limit = size - BY_POSITION;
    return span_of(bin_edge(side, bin, 0, bins, limit), bin_edge(side, bin, 1, bins, limit));
}

#endif

// The sides of a rotated box lie in its own frame, around its centre.
typedef struct {
    Side rows, columns;
#if RANK == 3
    Side slices;
#elif ROTATED
    float y, x, cosine, sine;
#endif
} Box;

#if ROTATED

#define LESS_TURNS(part) rest -= multiply_rn(turns, part);
#define NEXT_TERM(coefficient) total = multiply_rn(total, square) + coefficient;

// The steps of ops/roi/angles.py.
INLINE void turn(Box* box, float angle) {
    const float turns = rint(multiply_rn(angle, TURNS_IN_A_RADIAN));
    float rest = angle, total = 0.0f;
    QUARTER_TURN(LESS_TURNS)
    const float square = multiply_rn(rest, rest);
    COSINE_SERIES(NEXT_TERM)
    const float cosine = total;
    total = 0.0f;
    SINE_SERIES(NEXT_TERM)
    const float sine = multiply_rn(total, rest), sign = (int)turns & 2 ? -1.0f : 1.0f;
    box->cosine = sign * ((int)turns & 1 ? -sine : cosine), box->sine = sign * ((int)turns & 1 ? cosine : sine);
}

#endif

INLINE Box box_of(const Args args, Row row) {
    Box box;
#if ROTATED
    const float width = extent_of(scaled(args, row.numbers[2])), height = extent_of(scaled(args, row.numbers[3]));
    box.columns = cut(args, -0.5f * width, width, BIN_COLUMNS), box.rows = cut(args, -0.5f * height, height, BIN_ROWS);
    box.x = scaled(args, row.numbers[0]) - 0.5f * ALIGNED, box.y = scaled(args, row.numbers[1]) - 0.5f * ALIGNED;
    turn(&box, CLOCKWISE ? -row.numbers[4] : row.numbers[4]);
#else
    box.columns = side_of(args, row.numbers[0], row.numbers[RANK], BIN_COLUMNS);
    box.rows = side_of(args, row.numbers[1], row.numbers[RANK + 1], BIN_ROWS);
#endif
#if RANK == 3
    box.slices = side_of(args, row.numbers[2], row.numbers[5], BIN_SLICES);
#endif
    return box;
}

#if ALIGNS

#if RANK == 3
#define SLICE_SAMPLES(box) SAMPLES((box).slices)
#else
#define SLICE_SAMPLES(box) 1
#endif
#define CORNERS (1 << RANK)

// One sample of a bin, on the map. Its corners are numbered row-major.
typedef struct { bool inside; Sample slice, row, column; } Spot;

INLINE Spot spot_of(const Args args, Box box, Point bin, Point sample) {
    const float y = position_of(box.rows, bin.h, sample.h), x = position_of(box.columns, bin.w, sample.w);
    Spot spot;
#if ROTATED
    spot.row = sample_at(multiply_rn(y, box.cosine) - multiply_rn(x, box.sine) + box.y, HEIGHT);
    spot.column = sample_at(multiply_rn(y, box.sine) + multiply_rn(x, box.cosine) + box.x, WIDTH);
#else
    spot.row = sample_at(y, HEIGHT), spot.column = sample_at(x, WIDTH);
#endif
#if RANK == 3
    spot.slice = sample_at(position_of(box.slices, bin.d, sample.d), DEPTH);
#else
    spot.slice = sample_at(0.0f, 1);
#endif
    spot.inside = spot.slice.inside && spot.row.inside && spot.column.inside;
    return spot;
}

#define EITHER(pair, second) ((second) ? (pair)[1] : (pair)[0])

INLINE Point corner_of(Spot spot, int corner) {
    return point_of(EITHER(spot.slice.cells, corner & 4), EITHER(spot.row.cells, corner & 2), EITHER(spot.column.cells, corner & 1));
}

INLINE float weight_of(Spot spot, int corner) {
    return EITHER(spot.slice.weights, corner & 4) * EITHER(spot.row.weights, corner & 2) * EITHER(spot.column.weights, corner & 1);
}

#endif
