// A group's copies between global and local memory. A run keeps its offset within 16 bytes, so all but its
// ends move in aligned 16-byte pieces, and nothing outside it is touched.

typedef struct {
    GLOBAL uchar* start;
    offset global_pitch;
    int local_pitch;  // Equal to global_pitch modulo 16.
    int phase, number, bytes;
    bool several;
} Runs;

// A run for each row, or else one run over all the rows of all the planes.
INLINE Runs runs_at(GLOBAL uchar* start, bool by_row, int planes, offset plane_bytes, int rows, offset global_pitch,
                    int local_pitch, int row_bytes) {
    const int whole = (int)((planes - 1) * plane_bytes + (rows - 1) * global_pitch) + row_bytes;
    const Runs r = {start, global_pitch, local_pitch, (int)((size_t)start & 15), by_row ? rows : 1, by_row ? row_bytes : whole, by_row};
    return r;
}

#define DEFINE_COPY(name, copy_piece, copy_byte)                                          \
    INLINE void name(LOCAL uchar* memory, Runs r) {                                       \
        const uint pieces = (uint)r.bytes / 16;                                           \
        for (uint i = LOCAL_ID; i < r.number * pieces; i += WORK_GROUP) {                 \
            const int run = r.several ? i / pieces : 0, base = r.phase + run * r.local_pitch; \
            const int at = (-base & 15) + (i - run * pieces) * 16;                        \
            LOCAL uchar* near = memory + (base + at);                                     \
            GLOBAL uchar* far = r.start + (run * r.global_pitch + at);                    \
            if (at + 16 <= r.bytes) copy_piece;                                           \
        }                                                                                 \
        for (int i = LOCAL_ID; i < r.number * 32; i += WORK_GROUP) {                      \
            const int run = i / 32, base = r.phase + run * r.local_pitch;                 \
            const int head = min(-base & 15, r.bytes), tail = head + ((r.bytes - head) & ~15); \
            const int at = i & 16 ? tail + (i & 15) : i & 15;                             \
            LOCAL uchar* near = memory + (base + at);                                     \
            GLOBAL uchar* far = r.start + (run * r.global_pitch + at);                    \
            if (at < (i & 16 ? r.bytes : head)) copy_byte;                                \
        }                                                                                 \
    }

DEFINE_COPY(copy_in, start_copy(near, far), *near = *far)
DEFINE_COPY(copy_out, *(GLOBAL uint4*)far = *(LOCAL const uint4*)near, *far = *near)
