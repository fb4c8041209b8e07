// The first maximum, or MINIMUM, and its place.
//
// Equal values have equal ranks, both zeros and all NaNs included. A tag is the higher the earlier its place, and
// ends in the sign, which a zero's rank has lost. Up to 2^15 SHORT_PLACES, a narrow rank and its tag share a word.

#define ONE_WORD (SHORT_PLACES && SIZE < 4)
#define LAST_PLACE (ONE_WORD ? 0x7FFF : 0x7FFFFFFF)
#define NAN_RANK ((int)INFINITY_BITS + 1)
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

INLINE Tally tally_of(const Args args, word bits, int at) {
    const uint tag = 2u * (LAST_PLACE - at);
    if (!FLOAT) {
        const int number = to_int(bits) - UNSIGNED_OFFSET;
        return tagged(MINIMUM ? ~number : number, tag);
    }
    const uint negative = bits >> (BITS - 1);
    const int magnitude = (int)(bits & (SIGN - 1));
    const int number = negative == MINIMUM ? magnitude : -magnitude;
    return tagged(magnitude >= NAN_RANK ? NAN_RANK : number, tag + negative);
}

INLINE int place_in(Tally t) { return LAST_PLACE - (int)(tag_in(t) >> 1); }

INLINE result result_of(const Args args, Tally t, int cells, int divisor) {
    const int rank = rank_in(t);
    if (FLOAT) return rank == NAN_RANK ? NAN_BITS : absolute(rank) | (tag_in(t) & 1) * SIGN;
    return stored_element(args, (uint)((MINIMUM ? ~rank : rank) + UNSIGNED_OFFSET) & MASK);
}
