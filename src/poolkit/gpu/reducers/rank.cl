// The results of a MODE or a median, from the keys that a schedule has found among so many cells.
// It follows the texts of a sum, which takes the mean of two middle values.

INLINE Packet ranked(const Args args, key low, key high, int cells, bool has_nan) {
    const Tally pair = merged(tally_of(args, bits_of(low), 0), tally_of(args, bits_of(high), 0));
    const result bits = MODE ? stored_element(args, bits_of(low)) : has_nan ? RESULT_NAN : result_of(args, pair, 2, 2);
    Packet p = packet_of(0);
    put_wide(&p, 0, RESULT_SIZE, cells >= MIN_COUNT ? bits : (result)EMPTY);
    return p;
}
