// The parts of CUDA that the kernels use, for a host compiler. It includes nothing, which keeps compiles short.

struct Index { unsigned x; };

// One for each running block. The emulator rewrites `thread` whenever it switches fibres.
struct Block {
  Index thread, block, threads, blocks;
  unsigned* morsels_taken;  // By all the grid's blocks.
  void* shared;
  void (*poll)(Block*);  // Does not return once the grid has been stopped.
  void (*barrier)(Block*);
  unsigned long long (*exchange)(Block*, unsigned long long value, unsigned from_lane);
};

static __thread Block* running;

#define __device__
#define __noinline__ __attribute__((noinline))
#define blockIdx (running->block)
#define gridDim (running->blocks)

#ifdef EMULATOR
#define __forceinline__ inline
#define threadIdx (running->thread)
#define blockDim (running->threads)
static inline void __syncthreads() { running->barrier(running); }
template <class T> static inline T __shfl_sync(unsigned, T value, unsigned lane) {
  return (T)running->exchange(running, value, lane);
}
static inline unsigned __ballot_sync(unsigned all, bool vote) {
  unsigned lane = threadIdx.x % 32, votes = (unsigned)vote << lane;
  for (unsigned d = 16; d; d /= 2) votes |= __shfl_sync(all, votes, lane ^ d);
  return votes;
}
#else
#define __forceinline__ inline __attribute__((always_inline))
static constexpr Index threadIdx{0}, blockDim{1};
static inline void __syncthreads() {}
template <class T> static inline T __shfl_sync(unsigned, T value, unsigned) { return value; }
#endif

template <class T> static inline T __ldcg(const T* at) { return __atomic_load_n(at, __ATOMIC_RELAXED); }
template <class T> static inline T atomicAdd(T* at, T by) { return __atomic_fetch_add(at, by, __ATOMIC_RELAXED); }
template <class T> static inline T atomicOr(T* at, T by) { return __atomic_fetch_or(at, by, __ATOMIC_RELAXED); }
template <class T> static inline T atomicXor(T* at, T by) { return __atomic_fetch_xor(at, by, __ATOMIC_RELAXED); }
template <class T> static inline T atomicExch(T* at, T by) { return __atomic_exchange_n(at, by, __ATOMIC_RELAXED); }

template <class T> static inline T atomicCAS(T* at, T expected, T value) {
  __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

template <class T> static inline T atomicMax(T* at, T value) {
  T seen = __ldcg(at);
  while (seen < value && !__atomic_compare_exchange_n(at, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
  return seen;
}

static inline double atomicAdd(double* at, double by) {
  double seen, sum;
  __atomic_load(at, &seen, __ATOMIC_RELAXED);
  do sum = seen + by;
  while (!__atomic_compare_exchange(at, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return seen;
}

static inline double __longlong_as_double(long long bits) { double x; __builtin_memcpy(&x, &bits, 8); return x; }
static inline long long __double_as_longlong(double x) { long long bits; __builtin_memcpy(&bits, &x, 8); return bits; }
static inline float __uint_as_float(unsigned bits) { float x; __builtin_memcpy(&x, &bits, 4); return x; }
static inline unsigned __float_as_uint(float x) { unsigned bits; __builtin_memcpy(&bits, &x, 4); return bits; }
static inline int __ffs(int x) { return __builtin_ffs(x); }
static inline int __ffsll(long long x) { return __builtin_ffsll(x); }
static inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
static inline int __popc(unsigned x) { return __builtin_popcount(x); }
static inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }

extern "C" {
double sqrt(double), cbrt(double), exp(double), log(double), log2(double), log10(double), pow(double, double);
double sin(double), cos(double), tan(double), asin(double), acos(double), atan(double), atan2(double, double);
double fma(double, double, double);
double floor(double), ceil(double), trunc(double), round(double), rint(double), fabs(double), fmod(double, double);
}
