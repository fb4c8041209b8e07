// Two sums for each of a work-item's channels. If the pass MEASURES, they are the mean and the squares about it,
// which merge by the formula of Chan, Golub and LeVeque. Otherwise they are plain sums.

typedef struct { float cells, first[OWN], second[OWN]; } Sums;

// What a group leaves in the workspace, for each of its channels.
typedef struct { float cells, first, second; } Part;

#define PART_OF(c, part) ((GLOBAL Part*)ARRAY(WORKSPACE))[(offset)(c) * PARTS + (part)]

INLINE Sums merged_sums(Sums a, Sums b) {
    const float share = b.cells / fmax(a.cells + b.cells, 1.0f);
    EACH(i, OWN) {
        const float distance = b.first[i] - a.first[i];
        a.second[i] += MEASURES ? fma(distance, distance * (share * a.cells), b.second[i]) : b.second[i];
        a.first[i] = MEASURES ? fma(distance, share, a.first[i]) : a.first[i] + b.first[i];
    }
    a.cells += b.cells;
    return a;
}

// A group's work-items stand in rows. Those of the first row get the sums of their whole column.
INLINE Sums column_sums(LOCAL Sums* every, Sums own, int row, int rows, int across) {
    every[LOCAL_ID] = own;
    ROLLED for (int distance = (1 << (32 - clz(rows - 1))) / 2; distance; distance /= 2) {
        BARRIER();
        if (row < distance && row + distance < rows) every[LOCAL_ID] = own = merged_sums(own, every[LOCAL_ID + distance * across]);
    }
    return own;
}
