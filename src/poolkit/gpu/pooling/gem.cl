// Generalised-mean pooling of dense planes, and its backward pass. A packet is LANES cells of a plane or, if
// the channels are last, one cell of LANES planes.

#define PLANES (PIXEL > 1 ? LANES : 1)
#define NOTE(array, plane, which) ((GLOBAL float*)ARRAY(array))[(offset)(plane) * 3 + (which)]
#define MEAN 0
#define SLOPE 1
#define POWER 2

#ifdef TEAM

#define TEAMS (WORK_GROUP / TEAM)
#define MEMBER_STEP (PIXEL > 1 ? TEAMS : 1)

// The sum of the powers of some cells, and in the same units the sum of those times the cells' logarithms.
typedef struct { Scaled powers; float weighted; } Sums;

INLINE Sums sums_of(Scaled powers, float weighted) {
    const Sums sums = {powers, weighted};
    return sums;
}

INLINE Sums add_sums(Sums a, Sums b) {
    const Scaled weighted = add_scaled(scaled(a.weighted, a.powers.exponent), scaled(b.weighted, b.powers.exponent));
    return sums_of(add_scaled(a.powers, b.powers), TRAINS ? weighted.total : 0.0f);
}

KERNEL(NAME) {
    const int member = LOCAL_ID / MEMBER_STEP % TEAM, team = PIXEL > 1 ? LOCAL_ID % TEAMS : LOCAL_ID / TEAM;
    const count item = (count)GROUP_ID * TEAMS + team, plane = min(item, (count)ITEMS - 1) * PLANES;
    GLOBAL const uchar* first = ARRAY(0) + ((offset)(plane / PIXEL) * CELLS * PIXEL + (offset)(plane % PIXEL)) * SIZE;
    const float p = *(GLOBAL const float*)ARRAY(1);

    Sums sums[PLANES];
    EACH(i, PLANES) sums[i] = sums_of(scaled(0.0f, NOTHING), 0.0f);
    _Pragma("unroll 4") for (int cell = member * (LANES / PLANES); cell < CELLS; cell += TEAM * (LANES / PLANES)) {
        const Packet packet = load_global(first + (offset)cell * PIXEL * SIZE, LANES * SIZE);
        EACH(i, LANES) {
            const float x = to_float(get(packet, i, SIZE)), logarithm = rough_log2(x < FLOOR ? FLOOR : x);
            // An infinity takes the largest exponent, and a NaN stays one.
            const float exponent = logarithm * p > -NOTHING ? -NOTHING : logarithm * p;
            sums[i % PLANES] = add_sums(sums[i % PLANES], sums_of(scaled(1.0f, exponent), logarithm));
        }
    }

#if TEAM > 1
    SHARED Sums shared[PLANES][WORK_GROUP];
    EACH(i, PLANES) shared[i][LOCAL_ID] = sums[i];
    for (int distance = TEAM / 2; distance; distance /= 2) {
        BARRIER();
        if (member < distance) EACH(i, PLANES) shared[i][LOCAL_ID] = sums[i] = add_sums(sums[i], shared[i][LOCAL_ID + distance * MEMBER_STEP]);
    }
#endif

    if (member || item >= (count)ITEMS) return;
    Packet means = packet_of(0);
    EACH(i, PLANES) {
        const float logarithm = (sums[i].powers.exponent + log2(sums[i].powers.total / CELLS)) / p, mean = exp2(logarithm);
        put(&means, i, SIZE, from_float(mean));
        if (!TRAINS) continue;
        NOTE(3, plane + i, MEAN) = mean, NOTE(3, plane + i, POWER) = p;
        NOTE(3, plane + i, SLOPE) = (sums[i].weighted / sums[i].powers.total - logarithm) * 0.69314718f * mean / p;
    }
    store_global(ARRAY(2) + (offset)plane * SIZE, PLANES * SIZE, means);
}

#else

// Here a packet may also cross from one plane into the next.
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
        const float share = rough_exp2(rough_log2(rough_quotient(x, NOTE(1, own, MEAN))) * (NOTE(1, 0, POWER) - 1.0f));
        put(&result, i, SIZE, from_float(x < FLOOR ? 0.0f : grad * share * (1.0f / CELLS)));
    }
    store_global(ARRAY(3) + (offset)first * SIZE, LANES * SIZE, result);
}

#endif
