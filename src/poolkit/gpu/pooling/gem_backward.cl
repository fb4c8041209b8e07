// The gradient of generalised-mean pooling. A work-item takes LANES adjacent elements, which may cross from one image
// into the next. An image has CELLS pixels of PIXEL elements, each of its own plane.

#define NOTE(plane, which) ((GLOBAL const float*)ARRAY(1))[(offset)(plane) * NOTES + (which)]

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    const offset at = (offset)GLOBAL_ID * LANES, left = ELEMENTS - at;
    Packet cells = packet_of(0), result = packet_of(0);
    if (left >= LANES) cells = load_global(ARRAY(2) + at * SIZE, LANES * SIZE);
    else EACH(i, LANES) if (i < left) put(&cells, i, SIZE, load_global(ARRAY(2) + (at + i) * SIZE, SIZE).w[0]);

    count image = at;
    const int c = take(&image, PIXEL), pixel = take(&image, CELLS);
    const offset in_image = (offset)(CELLS - pixel) * PIXEL - c;
    const int next = in_image < left && in_image < LANES ? (int)in_image : LANES;
    EACH(i, LANES) {
        const int wrapped = PIXEL % LANES == 0 ? c + i : PIXEL < LANES ? (c + i) % PIXEL : c + i - (c + i >= PIXEL) * PIXEL;
        const count own = (image + (PIXEL % LANES != 0 && i >= next)) * PIXEL + wrapped;
        const float x = to_float(get(cells, i, SIZE)), grad = to_float(load_global(ARRAY(0) + (offset)own * SIZE, SIZE).w[0]);
        const float share = rough_exp2(rough_log2(rough_quotient(x, NOTE(own, MEAN))) * (NOTE(0, POWER) - 1.0f));
        put(&result, i, SIZE, from_float(x < FLOOR ? 0.0f : grad * share * (1.0f / CELLS)));
    }
    if (left >= LANES) store_global(ARRAY(3) + at * SIZE, LANES * SIZE, result);
    else EACH(i, LANES) if (i < left) store_global(ARRAY(3) + (at + i) * SIZE, SIZE, packet_of(get(result, i, SIZE)));
}
