// A cell is LANES channels of one pixel: runs of RUN neighbours, which start LANE_STEP channels apart. Where the
// channels do not divide evenly, a few are in two cells, which both write the same result.

#define CHANNEL_OF(cell) (LANE_STEP > RUN ? (cell) * RUN : min((cell) * LANES, CHANNELS - LANES))
#define LANE_AT(tensor, lane) ((offset)((lane) / RUN * LANE_STEP + (lane) % RUN) * tensor##_C)

INLINE Packet load_cell(const Args args, GLOBAL const uchar* from) {
    return SRC_PACKED ? load_global(from, LANES * SIZE) : gather(from, LANE_AT(SRC, RUN), LANES / RUN, RUN * SIZE);
}

INLINE void store_cell(const Args args, GLOBAL uchar* to, Packet cell) {
    if (DST_PACKED) store_global(to, LANES * SIZE, cell);
    else scatter(to, LANE_AT(DST, RUN), LANES / RUN, RUN * SIZE, cell);
}
