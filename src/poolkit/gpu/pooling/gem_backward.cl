// The gradient of generalised-mean pooling. A packet is one cell of LANES planes if the channels are last. Otherwise
// it is LANES cells, which may cross from one plane into the next.

#define NOTE(plane, which) ((GLOBAL const float*)ARRAY(1))[(offset)(plane) * NOTES + (which)]

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    const count first = GLOBAL_ID * LANES;
    const Packet cells = load_global(ARRAY(2) + (offset)first * SIZE, LANES * SIZE);
    const count plane = first / PIXEL / CELLS * PIXEL + first % PIXEL;
    const int left = CELLS - (int)(first % CELLS);
    Packet result = packet_of(0);
    EACH(i, LANES) {
        const count own = plane + (PIXEL > 1 ? i : i >= left);
        const float x = to_float(get(cells, i, SIZE)), grad = to_float(load_global(ARRAY(0) + (offset)own * SIZE, SIZE).w[0]);
        const float share = rough_exp2(rough_log2(rough_quotient(x, NOTE(own, MEAN))) * (NOTE(0, POWER) - 1.0f));
        put(&result, i, SIZE, from_float(x < FLOOR ? 0.0f : grad * share * (1.0f / CELLS)));
    }
    store_global(ARRAY(3) + (offset)first * SIZE, LANES * SIZE, result);
}
