// Looks for a bad index, and writes nothing but its receipt: each group that finds none writes the epoch.
// It goes backwards, which leaves in the cache the indices that unpooling reads first.

KERNEL(NAME) {
    SHARED uint faults[1];
    if (LOCAL_ID == 0) faults[0] = 0;
    BARRIER();
    bool valid = true;
    for (count first = GLOBAL_ID; first < (count)ITEMS; first += (count)GROUPS * WORK_GROUP * PACKETS_EACH) {
        EACH(i, PACKETS_EACH) {
            const count at = (count)ITEMS - 1 - min(first + (count)i * GROUPS * WORK_GROUP, (count)ITEMS - 1);
            const Packet p = load_global(ARRAY(1) + (offset)at * INDEX_BYTES, INDEX_BYTES);
            EACH(k, INDEX_BYTES / INDICES) valid &= (INDICES == 4 ? p.w[k] : (u64)p.w[2 * k + 1] << 32 | p.w[2 * k]) < (u64)LIMIT;
        }
    }
    if (!valid) atomic_or(faults, 1u);
    BARRIER();
    if (LOCAL_ID == 0 && !faults[0]) *(volatile GLOBAL uint*)FLAG(GROUP_ID) = args.epoch;
}
