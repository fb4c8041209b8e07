// For scatter.cl: of the windows that name a cell, the last counts. The cell takes its value, or with FETCHES it
// takes the cell's and the others take zero. With neither cells nor FETCHES, only the indices are checked.

INLINE void offer_keys(const Args args, LOCAL uchar* memory, const Move* moves) {
    EACH(r, RUN) if (moves[r].slot != NO_SLOT) atomic_max(word_of(args, memory, 0, moves[r].slot), moves[r].order);
}

INLINE void settle(const Args args, LOCAL uchar* memory, GLOBAL uchar* values, const Move* moves, const uint* keys) {
    EACH(r, RUN) {
        const bool is_last = !WORD_LAYERS || keys[r] == moves[r].order;
        // The gradient of a max is a sum, which is never -0.
        const uint value = !CHECKS && moves[r].value == SIGN ? 0 : moves[r].value;
        if (moves[r].slot == NO_SLOT) continue;
        if (FETCHES) store_global(values + moves[r].window, SIZE, packet_of(is_last ? value : 0));
        else if (HOLDS_CELLS && is_last) store_local(cell_of(args, memory, moves[r].slot), SIZE, packet_of(value));
    }
}

INLINE Packet result_at(const Args args, LOCAL uchar* memory, int slot) { return load_local(cell_of(args, memory, slot), CELLS_PIECE); }
