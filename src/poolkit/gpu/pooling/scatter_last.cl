// For scatter.cl: of the windows that name a cell, the last counts. The cell takes its value, or with FETCHES it
// takes the cell's and the others take zero. With neither cells nor FETCHES, only the indices are checked.

INLINE void prepare_run(Move* moves) {}

INLINE void offer_keys(LOCAL uchar* memory, const Move* moves) {
    EACH(r, RUN) if (moves[r].slot != NO_SLOT) atomic_max(word_of(memory, 0, moves[r].slot), moves[r].order);
}

INLINE void settle(LOCAL uchar* memory, GLOBAL uchar* dst, Move move, uint key) {
    const bool is_last = !WORD_LAYERS || key == move.order;
    if (move.slot == NO_SLOT) return;
    if (FETCHES) store_global(dst + move.window, SIZE, packet_of(is_last ? move.value : 0));
    else if (HOLDS_CELLS && is_last) store_local(cell_of(memory, move.slot), SIZE, packet_of(move.value));
}

INLINE Packet result_at(LOCAL uchar* memory, int slot) { return load_local(cell_of(memory, slot), CELLS_PIECE); }
