// A chain's arithmetic on each channel's own numbers. It writes the TABLE or, in a backward pass, the SUMS.
// A group joins the PARTS of one channel. If the statistics are GIVEN there are none, and a work-item is enough.

#define ENTRY_OF(array, name) ((GLOBAL float*)ARRAY(array))[(offset)ROW_OF_##name * CHANNELS + c]
#define VECTOR(name) decode_float(load_global(ARRAY(name) + (offset)c * VECTOR_SIZE, VECTOR_SIZE).w[0], VECTOR_FLOAT)

#ifdef OPERAND_NORM_WEIGHT
INLINE void write_table(OPERANDS, int c, float mean, float residue, float variance, float reported) {
    const float inverse = 1.0f / sqrt(variance + EPS);
    const float scale = VECTOR(NORM_WEIGHT) * inverse;
    ENTRY_OF(TABLE, MEAN) = mean;
    ENTRY_OF(TABLE, SCALE) = scale;
    ENTRY_OF(TABLE, SHIFT) = GIVEN ? VECTOR(NORM_BIAS) : fma(-scale, residue, VECTOR(NORM_BIAS));
    ENTRY_OF(TABLE, RESIDUE) = residue;
    ENTRY_OF(TABLE, INVERSE) = inverse;
    ENTRY_OF(TABLE, VARIANCE) = reported;
}
#endif

KERNEL(NAME) {
#if GIVEN
    const int c = (int)GLOBAL_ID;
    if (c < CHANNELS) write_table(WITH_OPERANDS, c, VECTOR(NORM_MEAN), 0.0f, VECTOR(NORM_VARIANCE), VECTOR(NORM_VARIANCE));
#else
    const int c = GROUP_ID;
    // The means are merged as distances from the first, which keeps the digits that one float would lose.
    const float pivot = MEASURES ? PART_OF(c, 0).first : 0.0f;
    Sums sums = {0.0f, {0.0f}, {0.0f}};
    UNROLL_8 for (int i = LOCAL_ID; i < PARTS; i += WORK_GROUP) {
        const Part part = PART_OF(c, i);
        const Sums found = {part.cells, {part.first - pivot}, {part.second}};
        sums = merged_sums(sums, found);
    }
    SHARED Sums every[WORK_GROUP];
    sums = column_sums(every, sums, LOCAL_ID, min(PARTS, WORK_GROUP), 1);
    if (LOCAL_ID == 0) {
#if MEASURES
        const float mean = pivot + sums.first[0];
        const float squares = sums.second[0];
        write_table(WITH_OPERANDS, c, mean, pivot - mean + sums.first[0], squares / CELLS_IN_ALL, squares / (CELLS_IN_ALL - 1));
#else
        const float residue = ENTRY_OF(TABLE, RESIDUE);
        const float weight = fma(-residue, sums.first[0], sums.second[0]) * ENTRY_OF(TABLE, INVERSE);
        const float share = -ENTRY_OF(TABLE, SCALE) / CELLS_IN_ALL;
        const float slant = share * ENTRY_OF(TABLE, INVERSE) * weight;
        ENTRY_OF(SUMS, WEIGHT) = weight;
        ENTRY_OF(SUMS, BIAS) = sums.first[0];
        ENTRY_OF(SUMS, SLANT) = slant;
        ENTRY_OF(SUMS, LEVEL) = fma(-slant, residue, share * sums.first[0]);
#endif
    }
#endif
}
