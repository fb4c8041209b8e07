// All that differs between OpenCL C 1.2 and CUDA C++. PTX is the compute capability of an NVIDIA device,
// through either API, and 0 elsewhere.

#ifdef __CUDACC__

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef long long i64;
typedef unsigned long long u64;

#define ENTRY extern "C" __global__ void __launch_bounds__(WORK_GROUP)
#define INLINE static __device__ __forceinline__
#define FOLDED_LATE(x) x
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define SHARED_PIECES(name, bytes) extern __shared__ uint4 name[]
#define CONSTANT static __device__ const
#define LOCAL_ID ((int)threadIdx.x)
#define GROUP_ID ((int)blockIdx.x)
#define BARRIER() __syncthreads()
#define LOCAL_ADDRESS(p) ((uint)__cvta_generic_to_shared(p))
#define as_float(x) __uint_as_float(x)
#define as_uint(x) __float_as_uint(x)
#define atomic_max atomicMax
#define atomic_add atomicAdd
#define atomic_or atomicOr
#define ARRAY(name) array_##name
#define nearest_int __float2int_rn
#define clz __clz
#define mul_hi __umulhi
#define absolute(x) ((x) < 0 ? 0u - (uint)(x) : (uint)(x))

#else

#pragma OPENCL FP_CONTRACT OFF
typedef long i64;
typedef ulong u64;

#define ENTRY __kernel __attribute__((reqd_work_group_size(WORK_GROUP, 1, 1))) void
#define INLINE static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define SHARED_PIECES(name, bytes) __local uint4 name[((bytes) + 15) / 16 + !(bytes)]
#define CONSTANT __constant
#define LOCAL_ID ((int)get_local_id(0))
#define GROUP_ID ((int)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define LOCAL_ADDRESS(p) ((uint)(size_t)(p))
#define ARRAY(name) (array_##name + args.offsets[OPERAND_##name])
#define nearest_int(x) (isnan(x) ? 0 : convert_int_sat_rte(x))
#define absolute abs

// Rusticl crashes on an array of constants within a struct of variables, unless the parser takes one for a variable.
INLINE int late_zero(void) { return 0; }
#define FOLDED_LATE(x) (x + late_zero())

#endif

// DECLARATIONS

#define UNROLL _Pragma("unroll")
#define UNROLL_2 _Pragma("unroll 2")
#define UNROLL_8 _Pragma("unroll 8")
#define ROLLED _Pragma("unroll 1")
#define EACH(i, n) UNROLL for (int i = 0; i < (n); i++)
#define KERNEL(name) \
    ENTRY name(ARRAY_PARAMETERS(GLOBAL uchar* __restrict__), GLOBAL uint* __restrict__ status, GLOBAL u64* receipt, const Args args)
// A function that is declared to take OPERANDS, and is passed WITH_OPERANDS, can name arrays as a kernel does.
// Its pointers are not restricted, since Oclgrind cannot run what inlining would make of that.
#define OPERANDS ARRAY_PARAMETERS(GLOBAL uchar*), const Args args
#define WITH_OPERANDS ARRAY_ARGUMENTS, args
#define AT(tensor, n, c, h, w) \
    ((offset)(n) * tensor##_N + (offset)(c) * tensor##_C + (offset)(h) * tensor##_H + (offset)(w) * tensor##_W)
#define AT_3D(tensor, n, c, p) (AT(tensor, n, c, (p).h, (p).w) + (offset)(p).d * tensor##_D)
#define GLOBAL_ID ((count)GROUP_ID * WORK_GROUP + LOCAL_ID)

// Where two exits of a kernel with barriers end in like stores, PoCL sends every work-item down the branches of the
// first, and so writes out of bounds. There, an exit that only saves time is left out.
#if POCL
#define EXITS_EARLY(condition) false
#else
#define EXITS_EARLY(condition) condition
#endif

// A flag is raised by writing this launch's epoch to it, so flags never need clearing.
#define FLAG(which) (status + args.flags + (which))
#define RAISE(which) atomic_max(FLAG(which), args.epoch)
#define IS_RAISED(which) (*FLAG(which) >= args.epoch)
#define IRREGULAR 0

// Bad input is reported to the host in one store, so that two reports never mix. gpu/receipts.py reads it.
// A call that does not check its input has no receipt.
#define IS_CHECKED (receipt != 0)
#define REPORT(fault, position) (IS_CHECKED ? (void)(*(volatile GLOBAL u64*)receipt = (u64)(position) << 8 | (fault)) : (void)0)
#define BAD_BOX 1
#define BAD_INDEX 2
#define BAD_RESULT 3

#define INFINITE as_float(0x7F800000u)

INLINE int clamp_int(int x, int low, int high) { return min(max(x, low), high); }

typedef struct { int d, h, w; } Point;

INLINE Point point_of(int d, int h, int w) {
    const Point point = {d, h, w};
    return point;
}

typedef struct { int first, taps; } Span;

INLINE Span span_of(int first, int stop) {
    const Span span = {first, stop - first};
    return span;
}

// Take the innermost coordinate off a row-major number.
INLINE int take(count* rest, int extent) {
    const count outer = *rest / (count)extent;
    const int digit = (int)(*rest - outer * (count)extent);
    *rest = outer;
    return digit;
}

// The same without a division, for an extent that comes with its inverse: (2^31 - 1) / extent, rounded down.
// Under 2^31, multiplying by that gives a quotient that is at most one too small.
INLINE int take_by_inverse(count* rest, int extent, int inverse) {
    if (sizeof(count) > 4) return take(rest, extent);
    const uint low = mul_hi(2 * (uint)*rest, (uint)inverse), excess = (uint)*rest - low * extent;
    *rest = low + (excess >= (uint)extent);
    return (int)(excess >= (uint)extent ? excess - extent : excess);
}

// This is for a size that the planner has defined as a divisor. Dividing by a constant is left to the compiler.
#define TAKE(rest, name) (ANY_SIZE ? take_by_inverse(rest, name, name##_INVERSE) : take(rest, name))

#if PTX

INLINE float half_to_float(uint bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((ushort)bits));
    return x;
}

INLINE uint float_to_half(float x) {
    ushort bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

// A product that is never fused with a sum.
INLINE float multiply_rn(float a, float b) {
    asm("mul.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// Within a few units in the last place, for normal numbers.
INLINE float rough_root(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float rough_quotient(float a, float b) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
    return a * b;
}

#else

INLINE float half_to_float(uint bits) {
    const ushort stored = (ushort)bits;
    return vload_half(0, (const half*)&stored);
}

INLINE uint float_to_half(float x) {
    ushort stored;
    vstore_half_rte(x, 0, (half*)&stored);
    return stored;
}

INLINE float multiply_rn(float a, float b) { return a * b; }
INLINE float rough_root(float x) { return sqrt(x); }
INLINE float rough_quotient(float a, float b) { return a / b; }

#endif

// These keep a value in a register. NVIDIA's compiler would work it out again in each branch that uses it.
INLINE int pinned(int x) {
#if PTX
    asm volatile("" : "+r"(x));
#endif
    return x;
}

INLINE LOCAL uchar* pinned_local(LOCAL uchar* p) {
#ifdef __CUDACC__
    p = (uchar*)__cvta_shared_to_generic((uint)pinned(LOCAL_ADDRESS(p)));
#endif
    return p;
}

// The correctly rounded quotient by a positive b. OpenCL's own may be 2.5 units off.
INLINE float divide_rn(float a, float b) {
#if EXACT_DIVISION
    return a / b;
#else
    const float size = fabs(a), rough = size / b;
    const float near = rough + fma(-rough, b, size) / b;
    const float excess = fma(-near, b, size);
    const float other = as_float(as_uint(near) + (excess > 0 ? 1u : -1u));
    return copysign(fabs(fma(-other, b, size)) < fabs(excess) ? other : near, a);
#endif
}

// Ask for a line of memory that will be loaded soon.
INLINE void fetch_early(GLOBAL const uchar* line) {
#if PTX
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
#endif
}

// Start a copy of 16 aligned bytes. After finish_copies and a barrier, the group can read them.
INLINE void start_copy(LOCAL uchar* to, GLOBAL const uchar* from) {
#if PTX >= 80
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(LOCAL_ADDRESS(to)), "l"(from) : "memory");
#else
    *(LOCAL uint4*)to = *(GLOBAL const uint4*)from;
#endif
}

INLINE void finish_copies(void) {
#if PTX >= 80
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
