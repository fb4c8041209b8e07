// Up to 16 bytes of elements, moved in one aligned access. Sizes are constants, so the branches fold away.

typedef struct { uint w[4]; } Packet;

INLINE Packet packet_of(uint word) {
    const Packet p = {{word, word, word, word}};
    return p;
}

#define DEFINE_ACCESS(space, load, store)                                        \
    INLINE Packet load(space const uchar* from, int bytes) {                     \
        Packet p = packet_of(0);                                                 \
        if (bytes == 16) {                                                       \
            const uint4 v = *(space const uint4*)from;                           \
            p.w[0] = v.x, p.w[1] = v.y, p.w[2] = v.z, p.w[3] = v.w;              \
        } else if (bytes == 8) {                                                 \
            const uint2 v = *(space const uint2*)from;                           \
            p.w[0] = v.x, p.w[1] = v.y;                                          \
        } else if (bytes == 4) p.w[0] = *(space const uint*)from;                \
        else if (bytes == 2) p.w[0] = *(space const ushort*)from;                \
        else p.w[0] = *from;                                                     \
        return p;                                                                \
    }                                                                            \
    INLINE void store(space uchar* to, int bytes, Packet p) {                    \
        if (bytes == 16) {                                                       \
            uint4 v;                                                             \
            v.x = p.w[0], v.y = p.w[1], v.z = p.w[2], v.w = p.w[3];              \
            *(space uint4*)to = v;                                               \
        } else if (bytes == 8) {                                                 \
            uint2 v;                                                             \
            v.x = p.w[0], v.y = p.w[1];                                          \
            *(space uint2*)to = v;                                               \
        } else if (bytes == 4) *(space uint*)to = p.w[0];                        \
        else if (bytes == 2) *(space ushort*)to = (ushort)p.w[0];                \
        else *to = (uchar)p.w[0];                                                \
    }

DEFINE_ACCESS(GLOBAL, load_global, store_global)
DEFINE_ACCESS(LOCAL, load_local, store_local)

// The bits of element i, for elements of 1, 2 or 4 bytes.
INLINE uint get(Packet p, int i, int size) {
    const uint word = p.w[i * size / 4];
    return size == 4 ? word : word >> (i * size % 4 * 8) & (size == 2 ? 0xFFFFu : 0xFFu);
}

// Set element i. Elements must be put in rising order; what lies above the last is undefined.
INLINE void put(Packet* p, int i, int size, uint bits) {
    const int word = i * size / 4, shift = i * size % 4 * 8;
    p->w[word] = shift ? (p->w[word] & ((1u << shift) - 1)) | bits << shift : bits;
}

// The same two, for elements of 8 bytes as well.
INLINE u64 get_wide(Packet p, int i, int size) { return size == 8 ? (u64)p.w[2 * i + 1] << 32 | p.w[2 * i] : get(p, i, size); }

INLINE void put_wide(Packet* p, int i, int size, u64 bits) {
    if (size == 8) p->w[2 * i] = (uint)bits, p->w[2 * i + 1] = (uint)(bits >> 32);
    else put(p, i, size, (uint)bits);
}

// A word of the low or the high halves of two others.
INLINE uint halves(uint first, uint second, bool are_high) {
#if PTX
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(first) : "r"(second), "r"(are_high ? 0x7632 : 0x5410));
    return first;
#else
    return are_high ? first >> 16 | (second & 0xFFFF0000u) : (first & 0xFFFFu) | second << 16;
#endif
}

// A packet that holds only element i of another.
INLINE Packet single(Packet p, int i, int size) {
    Packet one = packet_of(0);
    put_wide(&one, 0, size, get_wide(p, i, size));
    return one;
}

// A packet of so many elements, at the ragged end of an array that has only `left` more.
INLINE Packet load_ragged(GLOBAL const uchar* from, int elements, int size, offset left) {
    if (left >= elements) return load_global(from, elements * size);
    Packet p = packet_of(0);
    EACH(i, elements) if (i < left) put(&p, i, size, load_global(from + i * size, size).w[0]);
    return p;
}

// This stores the elements from `first` to `stop`, and takes one access if that is all of them.
INLINE void store_ragged(GLOBAL uchar* to, int elements, int size, int first, int stop, Packet p) {
    if (stop - first == elements) store_global(to, elements * size, p);
    else if (size < 16) EACH(i, elements) if ((uint)(i - first) < (uint)(stop - first)) store_global(to + i * size, size, single(p, i, size));
}

// Elements that lie `step` bytes apart.
INLINE Packet gather(GLOBAL const uchar* from, offset step, int elements, int size) {
    Packet p = packet_of(0);
    EACH(i, elements) put(&p, i, size, load_global(from + i * step, size).w[0]);
    return p;
}

INLINE void scatter(GLOBAL uchar* to, offset step, int elements, int size, Packet p) {
    EACH(i, elements) store_global(to + i * step, size, packet_of(get(p, i, size)));
}
