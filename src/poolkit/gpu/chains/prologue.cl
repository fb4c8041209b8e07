// Puts a chain's norm and activation in front of any reducer. A schedule keeps its lanes' norm in the parameters
// from NORM0 on, which is why they can be passed wherever `args` is.

#undef PREPARED
#define PREPARED(channel) with_norm(args, norm_of(WITH_OPERANDS, channel))

INLINE Args with_norm(Args args, Norm norm) {
    *(Norm*)&NORM0 = norm;
    return args;
}

INLINE Packet behind_prologue(const Args args, Packet cell) {
    Packet p = packet_of(0);
    EACH(lane, LANES) {
        const float x = to_float(get(cell, lane, SIZE));
        put(&p, lane, SIZE, from_float(activated(args, *(const Norm*)&NORM0, lane, x, 0.0f).value));
    }
    return p;
}

#define lift(args, cell, at) lift(args, behind_prologue(args, cell), at)
