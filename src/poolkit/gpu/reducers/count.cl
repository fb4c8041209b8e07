// The number of cells that are not skipped.

#define cells_in(tally) (tally)

typedef int Tally;

INLINE Tally no_cells(void) { return 0; }

INLINE Tally tally_of(const Args args, word bits, int at) { return 1; }

INLINE Tally merged(Tally a, Tally b) { return a + b; }

INLINE result result_of(const Args args, Tally t, int cells, int divisor) { return RESULT_FLOAT ? stored_real(args, (float)t) : (result)t; }
