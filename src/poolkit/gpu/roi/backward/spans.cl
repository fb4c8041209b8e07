// In a large batch, one group first notes the span of each image's boxes, so that no tile need read them all.
// A span is the number of boxes from its first on, and then its end.

KERNEL(NAME) {
    GLOBAL int* spans = (GLOBAL int*)ARRAY(WORKSPACE);
    for (int i = LOCAL_ID; i < 2 * IMAGES; i += WORK_GROUP) spans[i] = 0;
    BARRIER();
    for (int index = LOCAL_ID; index < BOXES; index += WORK_GROUP) {
        const Row row = read_row(args, ARRAY(ROIS), index);
        if (!row.valid) continue;
        atomic_max(spans + 2 * row.image, BOXES - index);
        atomic_max(spans + 2 * row.image + 1, index + 1);
    }
}
