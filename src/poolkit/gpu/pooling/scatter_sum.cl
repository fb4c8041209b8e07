// For scatter.cl: a cell takes the sum of the windows that name it. They add in fixed point, since integers give
// the same sum in any order. A cell's key is the size of its largest term, which sets that cell's own unit, so a
// lone term is exact and a small sum is as accurate as a large one. Each of the LIMBS takes LIMB_BITS of a term,
// which leaves room for the most terms that a cell can have.

#define LIMBS (WORD_LAYERS - 1)
#define LIMB_UNIT ((float)(1 << LIMB_BITS))
#define NOT_FINITE 0x7F800000u

// Neighbouring windows often name one cell. Adding them here, in a fixed order, saves most of the atomics.
INLINE void prepare_run(Move* moves) {
    EACH(r, RUN) {
        const bool continues = NEIGHBOURS && r && moves[r].slot == moves[r ? r - 1 : 0].slot;
        const float term = to_float(moves[r].value);
        moves[r].value = as_uint(continues ? as_float(moves[r ? r - 1 : 0].value) + term : term);
        if (continues) moves[r ? r - 1 : 0].slot = NO_SLOT;
    }
}

// A cell's result is its sum times its key. So a term that is not finite gives the sum its sign, and it makes the key
// NaN if it finds both signs there.
INLINE void mark_not_finite(LOCAL uchar* memory, Move move) {
    const float term = as_float(move.value);
    if (move.slot == NO_SLOT || fabs(term) < INFINITE) return;
    const uint high = 1, low = 0x80000000u, own = (term < 0 ? 0 : high) | (term > 0 ? 0 : low);
    if ((atomic_or(word_of(memory, 1, move.slot), own) | own) == (high | low)) atomic_max(word_of(memory, 0, move.slot), 0x7FC00000u);
}

// A key is the power of two at or under a term, but at least the least normal float.
INLINE void offer_keys(LOCAL uchar* memory, const Move* moves) {
    uint highest = 0;
    EACH(r, RUN) {
        const uint key = max(moves[r].value & NOT_FINITE, 0x00800000u);
        if (moves[r].slot != NO_SLOT) atomic_max(word_of(memory, 0, moves[r].slot), key);
        highest = max(highest, key);
    }
    if (highest == NOT_FINITE) EACH(r, RUN) mark_not_finite(memory, moves[r]);
}

INLINE void settle(LOCAL uchar* memory, GLOBAL uchar* dst, Move move, uint key) {
    // Twice the inverse of the key, which unlike the inverse is a normal float. An infinite key lets nothing be added.
    float rest = as_float(move.value) * as_float(NOT_FINITE - key) * (LIMB_UNIT / 4);
    EACH(limb, LIMBS) {
        const int whole = pinned(nearest_int(rest));
        if (move.slot != NO_SLOT) atomic_add(word_of(memory, 1 + limb, move.slot), (uint)whole);
        rest = (rest - rint(rest)) * LIMB_UNIT;
    }
}

#define TOGETHER (CELLS_PIECE == 16 ? 4 : 1)  // The cells whose words come in one load.

INLINE Packet result_at(LOCAL uchar* memory, int slot) {
    Packet p = packet_of(0);
    EACH(first, CELLS_PIECE / SIZE / TOGETHER) {
        Packet layers[WORD_LAYERS];
        EACH(layer, WORD_LAYERS) layers[layer] = load_local((LOCAL uchar*)(word_of(memory, layer, slot) + first * TOGETHER), 4 * TOGETHER);
        EACH(i, TOGETHER) {
            float total = (float)(int)layers[LIMBS].w[i];
            EACH(back, LIMBS - 1) total = total * (1 / LIMB_UNIT) + (float)(int)layers[LIMBS - 1 - back].w[i];
            put(&p, first * TOGETHER + i, SIZE, from_float(total * (2 / LIMB_UNIT) * as_float(layers[0].w[i])));
        }
    }
    return p;
}
