// Magnitude and phase, LANES adjacent elements for each work-item.

#define PHASE_SIZE (FLOAT ? SIZE : 1)

// One loop of the traversal, innermost first: add its coordinate times each tensor's stride.
#define LOOP(k)                                                                         \
    {                                                                                   \
        const count outer = k + 1 < LOOPS ? rest / (count)COUNT_##k : 0;                \
        const offset i = (offset)(rest - outer * (count)COUNT_##k);                     \
        at[0] += i * STRIDE_##k##_0, at[1] += i * STRIDE_##k##_1;                       \
        at[2] += i * STRIDE_##k##_2, at[3] += i * STRIDE_##k##_3;                       \
        rest = outer;                                                                   \
    }

KERNEL(NAME) {
    count rest = GLOBAL_ID;
    if (rest >= (count)ITEMS) return;
    offset at[4] = {START_0, START_1, START_2, START_3};
    TRAVERSE
    const Packet gx = load_global(ARRAY(GX) + at[0], LANES * SIZE), gy = load_global(ARRAY(GY) + at[1], LANES * SIZE);
    Packet magnitude = packet_of(0), phase = packet_of(0);
    EACH(i, LANES) {
        const uint x = get(gx, i, SIZE), y = get(gy, i, SIZE);
        put(&magnitude, i, SIZE, FLOAT ? from_float(float_magnitude(to_float(x), to_float(y))) : integer_magnitude(to_int(x), to_int(y), BITS));
        put(&phase, i, PHASE_SIZE, FLOAT ? from_float(float_phase(to_float(x), to_float(y))) : integer_phase(to_int(x), to_int(y), BITS));
    }
#if MAGNITUDE
    store_global(ARRAY(MAGNITUDE) + at[2], LANES * SIZE, magnitude);
#endif
#if PHASE
    store_global(ARRAY(PHASE) + at[2 + MAGNITUDE], LANES * PHASE_SIZE, phase);
#endif
}
