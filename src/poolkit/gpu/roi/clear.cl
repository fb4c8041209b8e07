// Fills a dense gradient with zeros, LANES elements at a time. The gather.cl that follows it stores no zeros.

KERNEL(NAME) {
    if (GLOBAL_ID >= (count)ITEMS) return;
    const offset at = (offset)GLOBAL_ID * LANES, left = ELEMENTS - at;
    if (left >= LANES) store_global(OUTPUT + at * SIZE, LANES * SIZE, packet_of(0));
    else EACH(i, LANES) if (i < left) store_global(OUTPUT + (at + i) * SIZE, SIZE, packet_of(0));
}
