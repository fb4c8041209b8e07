// For scatter.cl: a cell takes the sum of the windows that name it. They add in fixed point, since integers give
// the same sum in any order. A cell's key is the size of its largest term, which sets that cell's own unit, so a
// lone term is exact and a small sum is as accurate as a large one. Each of the LIMBS takes LIMB_BITS of a term,
// which leaves room for the most terms that a cell can have.

#define LIMBS (WORD_LAYERS - 1)
#define LIMB_UNIT ((float)(1 << LIMB_BITS))
#define NOT_FINITE 0x7F800000u

// Neighbouring windows often name one cell. The last of them then acts for all, which saves most of the atomics.
#define CONTINUES(r) (NEIGHBOURS && (r) > 0 && (r) < RUN && moves[min(r, RUN - 1)].slot == moves[max((r) - 1, 0)].slot)
#define ACTS(r) (moves[r].slot != NO_SLOT && !CONTINUES((r) + 1))

// A cell's result is its sum times its key. So a term that is not finite gives the sum its sign, and it makes the key
// NaN if it finds both signs there.
INLINE void mark_not_finite(const Args args, LOCAL uchar* memory, Move move) {
    const float term = to_float(move.value);
    if (move.slot == NO_SLOT || fabs(term) < INFINITE) return;
    const uint high = 1, low = 0x80000000u, own = (term < 0 ? 0 : high) | (term > 0 ? 0 : low);
    if ((atomic_or(word_of(args, memory, 1, move.slot), own) | own) == (high | low)) atomic_max(word_of(args, memory, 0, move.slot), 0x7FC00000u);
}

// A key is the power of two at or under a term, but at least the least normal float.
INLINE void offer_keys(const Args args, LOCAL uchar* memory, const Move* moves) {
    uint key = 0, highest = 0;
    EACH(r, RUN) {
        key = max(as_uint(to_float(moves[r].value)) & NOT_FINITE, CONTINUES(r) ? key : 0x00800000u);
        if (ACTS(r)) atomic_max(word_of(args, memory, 0, moves[r].slot), key);
        highest = max(highest, key);
    }
    if (highest == NOT_FINITE) EACH(r, RUN) mark_not_finite(args, memory, moves[r]);
}

INLINE void settle(const Args args, LOCAL uchar* memory, GLOBAL uchar* values, const Move* moves, const uint* keys) {
    uint sums[LIMBS];
    EACH(r, RUN) {
        // Twice the inverse of the key, which unlike the inverse is a normal float. An infinite key lets nothing be added.
        float rest = to_float(moves[r].value) * as_float(NOT_FINITE - keys[r]) * (LIMB_UNIT / 4);
        EACH(limb, LIMBS) {
            sums[limb] = pinned(nearest_int(rest) + (CONTINUES(r) ? sums[limb] : 0));
            if (ACTS(r)) atomic_add(word_of(args, memory, 1 + limb, moves[r].slot), sums[limb]);
            rest = (rest - rint(rest)) * LIMB_UNIT;
        }
    }
}

#define TOGETHER (CELLS_PIECE == 16 ? 4 : 1)  // The cells whose words come in one load.

INLINE Packet result_at(const Args args, LOCAL uchar* memory, int slot) {
    Packet p = packet_of(0);
    EACH(first, CELLS_PIECE / SIZE / TOGETHER) {
        Packet layers[WORD_LAYERS];
        EACH(layer, WORD_LAYERS) layers[layer] = load_local((LOCAL uchar*)(word_of(args, memory, layer, slot) + first * TOGETHER), 4 * TOGETHER);
        EACH(i, TOGETHER) {
            float total = (float)(int)layers[LIMBS].w[i];
            EACH(back, LIMBS - 1) total = total * (1 / LIMB_UNIT) + (float)(int)layers[LIMBS - 1 - back].w[i];
            put(&p, first * TOGETHER + i, SIZE, from_float(total * (2 / LIMB_UNIT) * as_float(layers[0].w[i])));
        }
    }
    return p;
}
