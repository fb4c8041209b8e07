// The first maximum, or MINIMUM, and its place.
//
// Equal values have equal ranks, both zeros and all NaNs included. A tag is the higher the earlier its place, and
// ends in the sign, which a zero's rank has lost. Up to 2^15 SHORT_PLACES, a narrow rank and its tag share a word.

#define ONE_WORD (SHORT_PLACES && SIZE < 4)
#define LAST_PLACE (ONE_WORD ? 0x7FFF : 0x7FFFFFFF)
#define UNSIGNED_OFFSET (SIZE == 2 && !SIGNED ? 0x8000 : 0)

#if ONE_WORD

typedef int Tally;

INLINE Tally tagged(int rank, uint tag) { return (int)((uint)rank * 0x10000 + tag); }
INLINE int rank_in(Tally t) { return t >> 16; }
INLINE uint tag_in(Tally t) { return (uint)t & 0xFFFF; }
INLINE Tally merged(Tally a, Tally b) { return max(a, b); }

#else

typedef struct { int rank; uint tag; } Tally;

INLINE Tally tagged(int rank, uint tag) {
    const Tally t = {rank, tag};
    return t;
}

INLINE int rank_in(Tally t) { return t.rank; }
INLINE uint tag_in(Tally t) { return t.tag; }
INLINE i64 rank_and_tag(Tally t) { return (i64)((u64)(uint)t.rank << 32 | t.tag); }

// Tags need comparing only if the schedule merges in ANY_ORDER, or for an int32, which can rank as low as no cells.
INLINE Tally merged(Tally a, Tally b) {
    const bool is_better = ANY_ORDER || (SIZE == 4 && !FLOAT) ? rank_and_tag(b) > rank_and_tag(a) : b.rank > a.rank;
    return tagged(is_better ? b.rank : a.rank, is_better ? b.tag : a.tag);
}

#endif

INLINE Tally no_cells(void) { return tagged(ONE_WORD ? -0x8000 : -0x7FFFFFFF - 1, 0); }

#if FLOAT

// Of the one or two floats in a word. Adding them to 0 makes all zeros alike, and on NVIDIA all NaNs too.
// The magnitude of a negative one is then inverted.
INLINE uint ranks_of(uint floats) {
#if PTX >= 80
    const uint ones = EVERY((MINIMUM ? SIGN : 0) | (INFINITY_BITS >> 1 & INFINITY_BITS));
#if FLOAT == 23
    asm("fma.rn.f32 %0, %0, %1, %2;" : "+r"(floats) : "r"(ones), "r"(0));
#elif FLOAT == 10
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(floats) : "r"(ones), "r"(0));
#else
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(floats) : "r"(ones), "r"(0));
#endif
    uint signs;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(signs) : "r"(floats), "r"(SIZE == 2 ? 0xBB99 : 0xBBBB));
#else
    Packet p = packet_of(0);
    EACH(i, 4 / SIZE) {
        const uint bits = get(packet_of(floats), i, SIZE);
        put(&p, i, SIZE, is_nan(bits) ? NAN_BITS : bits & (SIGN - 1) ? bits ^ MINIMUM * SIGN : 0);
    }
    floats = p.w[0];
    const uint signs = (floats >> (BITS - 1) & EVERY(1)) * MASK;
#endif
    return floats ^ (signs & EVERY(SIGN - 1));
}

// Two narrow lanes share all the work but the last step, which pairs each one's rank with its tag.
INLINE Tally float_tally(uint floats, bool is_high, int at) {
    const uint ranks = ranks_of(floats), signs = floats >> (BITS - 1) & EVERY(1), tag = 2u * (LAST_PLACE - at);
#if ONE_WORD
    const uint tags = EVERY(tag) | signs;
    return (int)halves(tags, ranks, is_high);
#else
    return tagged(to_int(ranks >> is_high * 16), tag + (signs >> is_high * 16 & 1));
#endif
}

#define TALLY_IN(args, cell, lane, at) float_tally((cell).w[(lane) * SIZE / 4], (lane) * SIZE % 4, at)

#else

INLINE Tally tally_of(const Args args, word bits, int at) {
    const int number = to_int(bits) - UNSIGNED_OFFSET;
    return tagged(MINIMUM ? ~number : number, 2u * (LAST_PLACE - at));
}

#endif

INLINE int place_in(Tally t) { return LAST_PLACE - (int)(tag_in(t) >> 1); }

INLINE result result_of(const Args args, Tally t, int cells, int divisor) {
    const int rank = rank_in(t);
    if (FLOAT) return rank == (int)NAN_BITS ? NAN_BITS : (uint)(rank < 0 ? ~rank : rank) | (tag_in(t) & 1) * SIGN;
    return stored_element(args, (uint)((MINIMUM ? ~rank : rank) + UNSIGNED_OFFSET) & MASK);
}
