// Raises INVALID for a bad box, and writes nothing else.

KERNEL(NAME) {
    if (GLOBAL_ID < (count)ITEMS) read_box(args, ARRAY(1), status, (int)GLOBAL_ID);
}
