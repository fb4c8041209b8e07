// Blocks that lie side by side along any number of axes, of which the last two are a column and its channels.
// The lists OUTS, SIZES, KERNELS and *_STEPS have an entry for each axis.

#define ACROSS (AXES - 2)

typedef struct {
    GLOBAL const uchar *cells, *mask;
    GLOBAL uchar* result;
    uint taps[AXES];
} Block;

INLINE Block block_of(const Args args, count item, GLOBAL const uchar* cells, GLOBAL const uchar* mask, GLOBAL uchar* result) {
    const offset outs[] = OUTS, sizes[] = SIZES, kernels[] = KERNELS;
    const offset steps[] = SRC_STEPS, mask_steps[] = MASK_STEPS, result_steps[] = DST_STEPS;
    Block block = {cells, mask, result, {0}};
    EACH(i, AXES) {
        const int axis = AXES - 1 - i;
        const offset at = (offset)(axis ? item % (count)outs[axis] : item), first = at * kernels[axis];
        item /= (count)outs[axis];
        block.cells += first * steps[axis], block.mask += first * mask_steps[axis], block.result += at * result_steps[axis];
        block.taps[axis] = (uint)(CLIPS && sizes[axis] - first < kernels[axis] ? sizes[axis] - first : kernels[axis]);
    }
    return block;
}

// Read the LANES cells of a block's load number `load`. False if they are past the array, or masked.
INLINE bool read_cells(const Args args, Block block, uint load, Packet* cells) {
    const offset kernels[] = KERNELS, steps[] = SRC_STEPS, mask_steps[] = MASK_STEPS;
    uint rest = load * LANES;
    EACH(i, AXES - 1) {
        const int axis = ACROSS - i;
        const uint at = axis ? rest % (uint)kernels[axis] : rest;
        rest /= (uint)kernels[axis];
        if (CLIPS && at >= block.taps[axis]) return false;
        block.cells += (offset)at * steps[axis], block.mask += (offset)at * mask_steps[axis];
    }
    *cells = load_global(block.cells, LANES * IN_SIZE);
    return !MASKED || !*block.mask;
}

INLINE word cell_of(Packet cells, int lane) {
    if (WIDE) return (word)((u64)cells.w[2 * lane + 1] << 32 | cells.w[2 * lane]);
    return BOOLEAN ? get(cells, lane, 1) != 0 : get(cells, lane, IN_SIZE);
}

INLINE void store_result(Block block, u64 bits) {
    const Packet p = {{(uint)bits, (uint)(bits >> 32), 0, 0}};
    store_global(block.result, OUT_SIZE, p);
}

#if MASKED
#define BLOCK(item) block_of(args, item, ARRAY(0), ARRAY(1), ARRAY(2))
#else
#define BLOCK(item) block_of(args, item, ARRAY(0), ARRAY(0), ARRAY(1))
#endif
