// Image gradients. A work-item does ROWS x LANES pixels of one channel: down the columns first, then along
// the rows, all in registers. Its own cells of a row are one packet.

#define SPAN (LANES + 2 * RADIUS)

#if FLOAT
typedef float working;
#define TIMES(weight, x) multiply_rn((float)(weight), x)
#else
typedef int working;
#define TIMES(weight, x) ((weight) * (x))
#endif

// The cell that stands for one outside the image.
INLINE int inside(int i, int size) {
    // An image narrower than the filter is mirrored or wrapped more than once.
    if (MIRRORS) EACH(turn, RADIUS) i = max(i, -i - REPEATS_EDGE), i = min(i, 2 * (size - 1) + REPEATS_EDGE - i);
    if (WRAPS) EACH(turn, RADIUS) i += i < 0 ? size : i >= size ? -size : 0;
    return clamp_int(i, 0, size - 1);
}

INLINE working filtered(const working* centre, int step, bool smooths) {
    const int smoothing[] = {SMOOTHING}, difference[] = {DIFFERENCE};
    working total = TIMES(smoothing[0], centre[0]);
    EACH(i, RADIUS) {
        const working after = centre[(i + 1) * step], before = centre[-(i + 1) * step];
        const working term = smooths ? TIMES(smoothing[i + 1], after + before) : TIMES(difference[i + 1], after - before);
        total = smooths || i ? total + term : term;
    }
    return total;
}

KERNEL(NAME) {
    count rest = GLOBAL_ID;
    if (rest >= (count)ITEMS) return;
    int c = FIRST_C + (CHANNELS_LAST ? TAKE(&rest, CHANNELS) : 0);
    const int left = FIRST_W + TAKE(&rest, BLOCK_COLUMNS) * LANES, top = FIRST_H + TAKE(&rest, BLOCK_ROWS) * ROWS;
    if (!CHANNELS_LAST) c += TAKE(&rest, CHANNELS);
    const int n = FIRST_N + (int)rest;

    working cells[(ROWS + 2 * RADIUS) * SPAN];
    EACH(i, ROWS + 2 * RADIUS) {
        const int h = top + i - RADIUS;
        GLOBAL const uchar* row = ARRAY(SRC) + AT(SRC, n, c, inside(h, HEIGHT), 0);
        const Packet own = load_global(row + (offset)left * SRC_W, LANES * SIZE);
        EACH(j, SPAN) {
            const int lane = j - RADIUS, w = left + lane;
            const bool is_own = lane >= 0 && lane < LANES;
            const uint bits = is_own ? get(own, is_own ? lane : 0, SIZE) : load_global(row + (offset)inside(w, WIDTH) * SRC_W, SIZE).w[0];
            const bool is_zero = ZERO_BORDER && ((uint)h >= (uint)HEIGHT || (uint)w >= (uint)WIDTH);
            cells[i * SPAN + j] = is_zero ? 0 : FLOAT ? (working)as_float(bits) : (working)to_int(bits);
        }
    }

    EACH(r, ROWS) if (top + r < FIRST_H + BOX_H) {
        working smoothed[SPAN], differences[SPAN];
        EACH(j, SPAN) {
            smoothed[j] = filtered(cells + (r + RADIUS) * SPAN + j, SPAN, true);
            differences[j] = filtered(cells + (r + RADIUS) * SPAN + j, SPAN, false);
        }
        Packet first = packet_of(0), second = packet_of(0);
        EACH(lane, LANES) {
            const working gx = filtered(smoothed + RADIUS + lane, 1, false), gy = filtered(differences + RADIUS + lane, 1, true);
#if FLOAT
            put(&first, lane, 4, as_uint(POLAR ? float_magnitude(gx, gy) : gx));
            put(&second, lane, 4, as_uint(POLAR ? float_phase(gx, gy) : gy));
#else
            put(&first, lane, FIRST_SIZE, POLAR ? integer_magnitude(gx, gy, 8 * FIRST_SIZE) : (uint)gx);
            put(&second, lane, SECOND_SIZE, POLAR ? integer_phase(gx, gy, 8 * FIRST_SIZE) : (uint)gy);
#endif
        }
        store_global(ARRAY(DST) + AT(DST, n, c, top + r, left), LANES * FIRST_SIZE, first);
        store_global(ARRAY(OTHER) + AT(OTHER, n, c, top + r, left), LANES * SECOND_SIZE, second);
    }
}
