// A group's tile: a box of planes, slices, rows, columns and channels. A plane is an image if the channels are
// last, and else one channel of an image. All tiles have one shape, so the last along an axis steps back.

#define PLANE_AXIS 0
#define SLICE_AXIS 1
#define ROW_AXIS 2
#define COLUMN_AXIS 3
#define CHANNEL_AXIS 4
#define AXES 5
#define PER_AXIS(name) {{FOLDED_LATE(name##_0), name##_1, name##_2, name##_3, name##_4}}

typedef struct { int x[AXES]; } Place;
typedef struct { offset x[AXES]; } Strides;

INLINE Point point_in(Place p) { return point_of(p.x[SLICE_AXIS], p.x[ROW_AXIS], p.x[COLUMN_AXIS]); }

INLINE Place plus(Place p, Place q) {
    EACH(a, AXES) p.x[a] += q.x[a];
    return p;
}

INLINE int local_offset(Place p, Place pitch) {
    int at = 0;
    EACH(a, AXES) at += p.x[a] * pitch.x[a];
    return at;
}

INLINE offset global_offset(Place p, Strides stride) {
    offset at = 0;
    EACH(a, AXES) at += p.x[a] * stride.x[a];
    return at;
}

// A box whose places are numbered in row-major order. `long_axes` has a bit for each that may hold over one.
typedef struct { Place extent, inverse; int long_axes, places; } Shape;

#define SHAPE(name) {PER_AXIS(name##_EXTENT), PER_AXIS(name##_INVERSE), name##_LONG_AXES, name##_PLACES}

// Multiplying by an inverse divides exactly up to 2^31 / extent. Past that, `is_large`, it can give one too few.
INLINE Place unravel(uint number, Shape shape, bool is_large) {
    Place p;
    EACH(back, AXES) {
        const int a = AXES - 1 - back;
        const bool is_long = shape.long_axes >> a & 1;
        const bool has_outer = shape.long_axes & ((1 << a) - 1);
        p.x[a] = is_long ? number : 0;
        if (!is_long || !has_outer) continue;
        number = mul_hi(2 * number + 2, (uint)shape.inverse.x[a]);
        p.x[a] = (uint)p.x[a] - number * shape.extent.x[a];
        if (is_large && p.x[a] >= shape.extent.x[a]) p.x[a] -= shape.extent.x[a], number++;
    }
    return p;
}

typedef struct {
    int image;  // Apart from the plane, where the planes of several images are not evenly spaced.
    Place first, extent;
    Place repeated;  // What the tile before holds too.
} Tile;

INLINE Tile own_tile(const Args args) {
    const Shape grid = SHAPE(GRID);
    const Place corner = PER_AXIS(CORNER), box = PER_AXIS(REGION), extent = PER_AXIS(TILE);
    const int image = SEVERAL_IMAGES ? (uint)GROUP_ID / (uint)grid.places : 0;
    const Place number = unravel(GROUP_ID - image * grid.places, grid, true);
    Tile tile;
    tile.image = FIRST_IMAGE + image, tile.extent = extent;
    EACH(a, AXES) {
        const int wanted = number.x[a] * extent.x[a];
        tile.repeated.x[a] = grid.long_axes >> a & 1 ? max(wanted - (box.x[a] - extent.x[a]), 0) : 0;
        tile.first.x[a] = corner.x[a] + wanted - tile.repeated.x[a];
    }
    return tile;
}

INLINE int image_of(const Args args, Tile tile, Place p) {
    return tile.image + (INTERLEAVED ? p.x[PLANE_AXIS] : (uint)p.x[PLANE_AXIS] / (uint)CHANNELS);
}

INLINE int channel_of(const Args args, Place p) { return INTERLEAVED ? p.x[CHANNEL_AXIS] : (uint)p.x[PLANE_AXIS] % (uint)CHANNELS; }

#define OFFSET_IN(tensor, tile, place, strides) ((offset)(tile).image * tensor##_IMAGE + global_offset(place, strides))

// A box of a tensor, as it lies in local memory. It is made of runs of adjacent bytes. Each keeps its offset
// within a piece, so it moves in aligned pieces whatever the tensor's sizes. A piece is 16 bytes or one element.
typedef struct {
    Shape pieces;  // Along `run_axis`, those of a run. Any other axis that the runs take in has an extent of 1.
    Strides stride;
    Place pitch;
    int run_axis, run_bytes, piece_bytes;
    offset start;  // Of the box in its array,
    int phase;     // and in local memory.
} Staged;

#define STAGED_BOX(tensor) \
    {SHAPE(tensor##_PIECES), PER_AXIS(tensor##_STRIDE), PER_AXIS(tensor##_PITCH), tensor##_RUN_AXIS, tensor##_RUN, tensor##_PIECE, 0, 0}
#define STAGE(name, tensor, array, tile, first)              \
    Staged name = STAGED_BOX(tensor);                        \
    name.start = OFFSET_IN(tensor, tile, first, name.stride); \
    name.phase = (int)((size_t)(array + name.start) & (tensor##_PIECE - 1))

// Where a piece lies in local and global memory. Its bytes from `first` to `stop` are in the box, and not repeated.
typedef struct { int near; offset far; int first, stop; } Piece;

INLINE Piece piece_of(Staged box, int number, Place repeated) {
    Place run = unravel(number, box.pieces, false);
    int along = 0, skipped = 0;
    bool is_repeated = false;
    EACH(a, AXES) {
        if (a == box.run_axis) along = run.x[a] * box.piece_bytes, run.x[a] = 0;
        if (a == box.run_axis || box.pieces.extent.x[a] == 1) skipped += repeated.x[a] * box.pitch.x[a];
        else is_repeated |= run.x[a] < repeated.x[a];
    }
    const int start = box.phase + local_offset(run, box.pitch), at = along - (start & (box.piece_bytes - 1));
    const Piece piece = {start + at, box.start + global_offset(run, box.stride) + at, max(skipped - at, 0),
                         is_repeated ? 0 : min(box.run_bytes - at, box.piece_bytes)};
    return piece;
}

#define EACH_PIECE(i, box) ROLLED for (int i = LOCAL_ID; i < (box).pieces.places; i += WORK_GROUP)

// Pieces are read whole, unless they pass the ends of the array, which has the bytes from `low` to `high`.
INLINE void stage_in(LOCAL uchar* memory, GLOBAL const uchar* array, offset low, offset high, Staged box) {
    const Place nothing = {{0, 0, 0, 0, 0}};
    EACH_PIECE(i, box) {
        const Piece p = piece_of(box, i, nothing);
        if (p.stop <= 0) continue;
        if (box.piece_bytes < 16) store_local(memory + p.near, box.piece_bytes, load_global(array + p.far, box.piece_bytes));
        else if (p.far >= low && p.far + 16 <= high) start_copy(memory + p.near, array + p.far);
        else ROLLED for (int at = p.first; at < p.stop; at++) memory[p.near + at] = array[p.far + at];
    }
    finish_copies();
}

INLINE void store_piece(GLOBAL uchar* array, Piece p, int piece_bytes, int size, Packet packet) {
    store_ragged(array + p.far, piece_bytes / size, size, (uint)p.first / size, (uint)p.stop / size, packet);
}

INLINE void stage_out(GLOBAL uchar* array, LOCAL const uchar* memory, int size, Staged box, Place repeated) {
    EACH_PIECE(i, box) {
        const Piece p = piece_of(box, i, repeated);
        if (p.first < p.stop) store_piece(array, p, box.piece_bytes, size, load_local(memory + p.near, box.piece_bytes));
    }
}
