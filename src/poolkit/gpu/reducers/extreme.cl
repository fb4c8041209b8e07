// The maximum, or the MINIMUM, of elements of any type.

typedef key Tally;

INLINE Tally no_cells(void) { return MINIMUM ? HIGHEST_KEY : LOWEST_KEY; }

INLINE Tally tally_of(const Args args, word bits, int at) { return key_of(bits); }

INLINE Tally merged(Tally a, Tally b) { return MINIMUM ? min(a, b) : max(a, b); }

INLINE result result_of(const Args args, Tally t, int cells, int divisor) { return stored_element(args, bits_of(t)); }
