// Raises INVALID for a bad index, and writes nothing else.

KERNEL(NAME) {
    bool valid = true;
    EACH(i, PACKETS_EACH) {
        const count at = min(((count)GROUP_ID * PACKETS_EACH + i) * WORK_GROUP + LOCAL_ID, (count)ITEMS - 1);
        const Packet p = load_global(ARRAY(1) + (offset)at * INDEX_BYTES, INDEX_BYTES);
        EACH(k, INDEX_BYTES / INDICES) valid &= (INDICES == 4 ? p.w[k] : (u64)p.w[2 * k + 1] << 32 | p.w[2 * k]) < (u64)LIMIT;
    }
    if (!valid) RAISE(INVALID);
}
