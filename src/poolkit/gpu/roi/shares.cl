// Adds up the float32 copies of a gradient that the shares of roi/tiles.cl have written.

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    float total = 0.0f;
    UNROLL_8 for (int share = 0; share < SHARES; share++) total += ((GLOBAL const float*)COPIES)[(count)share * ITEMS + GLOBAL_ID];
    store_global(OUTPUT + GLOBAL_ID * SIZE, SIZE, packet_of(from_float(total)));
}
