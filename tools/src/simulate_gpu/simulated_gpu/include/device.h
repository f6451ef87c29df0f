// What NVRTC has built in, for g++. The `sim_` functions are in runtime.cpp.
#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __CUDACC_RTC__ 1
#define __CUDA_ARCH__ 900
typedef unsigned long size_t;

#define SIM_VECTORS(T, name)                                                           \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                 \
    struct name##3 { T x, y, z; };                                                     \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };      \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                 \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(float, float) SIM_VECTORS(double, double) SIM_VECTORS(int, int)
SIM_VECTORS(unsigned, uint) SIM_VECTORS(short, short) SIM_VECTORS(unsigned short, ushort)
SIM_VECTORS(signed char, char) SIM_VECTORS(unsigned char, uchar) SIM_VECTORS(long long, longlong)
typedef uint3 dim3;
constexpr int warpSize = 32;

extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
extern char sim_dynamic_shared[];
void sim_barrier(int line), sim_fence(), sim_atomic(const volatile void *, size_t);
void sim_shuffle(unsigned mask, void *value, size_t size, int from), sim_trap(const char *);
void sim_copy(void *, const void *, size_t), sim_fill(void *, int, size_t);
unsigned sim_ballot(unsigned mask, int vote);
int sim_lane(), printf(const char *, ...);
double sim_erfinv(double);
unsigned short sim_narrow(double x, int digits);
float sim_widen(unsigned short bits, int digits);
}
#define assert(holds) ((holds) ? (void)0 : sim_trap("a failed assert: " #holds))
#define __trap() sim_trap("a trap")
#define memcpy sim_copy
#define memset sim_fill
#define SIM_UNSEEN __attribute__((no_sanitize("thread"))) inline

// Threads together

inline void __syncthreads(int line = __builtin_LINE()) { sim_barrier(line); }
inline void __syncwarp(unsigned mask = ~0u) { sim_ballot(mask, 0); }
inline void __threadfence() { sim_fence(); }
inline void __threadfence_block() {}
inline unsigned __ballot_sync(unsigned mask, int vote) { return sim_ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return sim_ballot(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return sim_ballot(mask, !vote) == 0; }

#define SIM_SHUFFLE(name, from)                                              \
    template <class T> T name(unsigned mask, T x, int n, int width = 32) {   \
        const int lane = sim_lane(), first = lane & -width;                  \
        sim_shuffle(mask, &x, sizeof x, from);                               \
        return x;                                                            \
    }
SIM_SHUFFLE(__shfl_sync, first + (n & (width - 1)))
SIM_SHUFFLE(__shfl_up_sync, lane - n >= first ? lane - n : lane)
SIM_SHUFFLE(__shfl_down_sync, lane + n < first + width ? lane + n : lane)
SIM_SHUFFLE(__shfl_xor_sync, (lane ^ n) < first + width ? lane ^ n : lane)

#define SIM_ATOMIC(name, result)                                                        \
    template <class T, class U, class V = U> SIM_UNSEEN T name(T *at, U u, V v = {}) {  \
        sim_atomic(at, sizeof(T));                                                      \
        const T old = *at, x = u;                                                       \
        const T next = result;                                                          \
        __builtin_memcpy(at, &next, sizeof next);                                       \
        return old;                                                                     \
    }
SIM_ATOMIC(atomicAdd, old + x) SIM_ATOMIC(atomicSub, old - x) SIM_ATOMIC(atomicExch, x)
SIM_ATOMIC(atomicMin, x < old ? x : old) SIM_ATOMIC(atomicMax, x > old ? x : old)
SIM_ATOMIC(atomicAnd, old & x) SIM_ATOMIC(atomicOr, old | x) SIM_ATOMIC(atomicXor, old ^ x)
SIM_ATOMIC(atomicInc, old >= x ? 0 : old + 1) SIM_ATOMIC(atomicCAS, old == x ? (T)v : old)

// Arithmetic

#define SIM_UNARY(name)                                \
    extern "C" double name(double);                    \
    extern "C" float name##f(float);                   \
    template <class T> double name(T x) { return name((double)x); } \
    inline float name(float x) { return name##f(x); }
#define SIM_BINARY(name)                               \
    extern "C" double name(double, double);            \
    extern "C" float name##f(float, float);            \
    template <class T, class U> double name(T a, U b) { return name((double)a, (double)b); } \
    inline float name(float a, float b) { return name##f(a, b); }
SIM_UNARY(fabs) SIM_UNARY(floor) SIM_UNARY(ceil) SIM_UNARY(trunc) SIM_UNARY(round) SIM_UNARY(rint)
SIM_UNARY(sqrt) SIM_UNARY(cbrt) SIM_UNARY(exp) SIM_UNARY(exp2) SIM_UNARY(expm1) SIM_UNARY(log)
SIM_UNARY(log1p) SIM_UNARY(log2) SIM_UNARY(log10) SIM_UNARY(sin) SIM_UNARY(cos) SIM_UNARY(tan)
SIM_UNARY(asin) SIM_UNARY(acos) SIM_UNARY(atan) SIM_UNARY(sinh) SIM_UNARY(cosh) SIM_UNARY(tanh)
SIM_UNARY(asinh) SIM_UNARY(acosh) SIM_UNARY(atanh) SIM_UNARY(erf) SIM_UNARY(erfc)
SIM_UNARY(tgamma) SIM_UNARY(lgamma) SIM_UNARY(nearbyint)
SIM_BINARY(pow) SIM_BINARY(hypot) SIM_BINARY(fmod) SIM_BINARY(copysign) SIM_BINARY(atan2)
SIM_BINARY(fmax) SIM_BINARY(fmin) SIM_BINARY(nextafter)
extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);
inline double erfinv(double x) { return sim_erfinv(x); }
inline float erfinvf(float x) { return sim_erfinv(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
#define __expf expf
#define __logf logf
#define __sinf sinf
#define __cosf cosf
#define __powf powf
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (size_t)a * b >> 32; }
template <class T> bool isnan(T x) { return x != x; }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }
template <class T> T abs(T x) { return x <= 0 ? 0 - x : x; }
template <class T, class U> auto min(T a, U b) { return a < b || b != b ? a : b; }
template <class T, class U> auto max(T a, U b) { return a > b || b != b ? a : b; }
template <class T> T __ldg(const T *at) { return *at; }

#define SIM_BITS(name, From, To) \
    SIM_UNSEEN To name(From x) { union { From from; To to; } both = {x}; return both.to; }
SIM_BITS(__int_as_float, int, float) SIM_BITS(__uint_as_float, unsigned, float)
SIM_BITS(__float_as_int, float, int) SIM_BITS(__float_as_uint, float, unsigned)
SIM_BITS(__longlong_as_double, long long, double) SIM_BITS(__double_as_longlong, double, long long)

// The inline PTX of the prelude.
inline float sim_cvt_f32_f16(unsigned short x) { return sim_widen(x, 11); }
inline unsigned short sim_cvt_rn_f16_f32(float x) { return sim_narrow(x, 11); }
inline unsigned sim_cvt_rn_bf16x2_f32(float upper, float lower) {
    return (unsigned)sim_narrow(upper, 8) << 16 | sim_narrow(lower, 8);
}
inline unsigned sim_fma_rn_bf16x2(unsigned a, unsigned b, unsigned c) {
    const double upper = fma(sim_widen(a >> 16, 8), sim_widen(b >> 16, 8), sim_widen(c >> 16, 8));
    const double lower = fma(sim_widen(a, 8), sim_widen(b, 8), sim_widen(c, 8));
    return (unsigned)sim_narrow(upper, 8) << 16 | sim_narrow(lower, 8);
}
inline float sim_max_NaN_f32(float a, float b) {
    if (a != a || b != b) return __int_as_float(0x7FFFFFFF);
    return a > b || (a == b && signbit(b)) ? a : b;
}

// Calling a kernel with a list of pointers to its arguments.
template <size_t... I> struct sim_indices {};
template <class... P, size_t... I>
SIM_UNSEEN void sim_call(void (*kernel)(P...), void **arguments, sim_indices<I...>) {
    kernel(*(P *)arguments[I]...);
}
template <class... P> void sim_call(void (*kernel)(P...), void **arguments) {
    sim_call(kernel, arguments, sim_indices<__integer_pack(sizeof...(P))...>{});
}
