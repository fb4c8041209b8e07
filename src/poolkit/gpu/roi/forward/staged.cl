// The schedule for a small channels-first map under many boxes. A group transposes LANES planes of one image into
// local memory, and does those of its share of the boxes that lie on that image.

KERNEL(NAME) {
    SHARED_PIECES(memory, LOCAL_BYTES);
    SHARED Box boxes[WORK_GROUP];
    SHARED int chosen[WORK_GROUP];  // Each box's number, with its bits inverted if it is marked.
    SHARED int found;
    LOCAL uchar* map = (LOCAL uchar*)memory;
    count rest = GROUP_ID;
    const int share = take(&rest, SHARES), cell = take(&rest, CELLS), c = FIRST_C + CHANNEL_OF(cell), image = (int)rest;
    _Pragma("unroll 4") for (int at = LOCAL_ID; at < HEIGHT * WIDTH; at += WORK_GROUP) {
        count row = at;
        const int column = TAKE(&row, WIDTH);
        store_local(map + at * CELL_BYTES, CELL_BYTES, load_cell(args, MAP_OF(0) + AT(SRC, image, c, row, column)));
    }
    for (offset first = share; first < BOX_N; first += WORK_GROUP * SHARES) {
        const offset own = first + LOCAL_ID * SHARES;
        if (LOCAL_ID == 0) found = 0;
        BARRIER();
        if (own < BOX_N) {
            const int index = FIRST_N + (int)own;
            const Row row = read_row(args, ARRAY(ROIS), index);
            if (row.image == image) {
                const int slot = atomic_add(&found, 1);
                chosen[slot] = is_marked(receipt, row, index, !cell) ? ~index : index;
                boxes[slot] = box_of(args, row);
            }
        }
        BARRIER();
        for (int item = LOCAL_ID; item < found * BOX_H * BOX_W; item += WORK_GROUP) {
            count slot = item;
            const int j = FIRST_W + take(&slot, BOX_W), i = FIRST_H + take(&slot, BOX_H);
            const Box box = boxes[slot];
            const Total total = reduce_bin(args, in_patch(map, 0, 0, WIDTH), box, point_of(0, i, j), alone());
            const bool marked = FLOAT && chosen[slot] < 0;
            write_bin(WITH_OPERANDS, marked ? ~chosen[slot] : chosen[slot], c, box, point_of(0, i, j), total, marked);
        }
        BARRIER();
    }
}
