// Adds up the float32 copies of a gradient that the shares of tiles.cl have written. Runs of 16 keep the sum accurate.
// With no shares, this clears the gradient.

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    GLOBAL const float* copies = (GLOBAL const float*)ARRAY(WORKSPACE) + GLOBAL_ID;
    float total = 0.0f;
    for (int first = 0; first < SHARES; first += 16) {
        float run = 0.0f;
        EACH(k, 16) run += first + k < SHARES ? copies[(first + k) * ITEMS] : 0.0f;
        total += run;
    }
    store_global(ARRAY(DST) + GLOBAL_ID * SIZE, SIZE, packet_of(from_float(total)));
}
