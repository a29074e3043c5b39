// Types and sizes that let one source run on every device.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef int i32;
typedef long long i64;
typedef __int128 i128;
typedef float f32;
typedef double f64;

#ifndef __CUDACC__
// GCC would export a class's constants as unique symbols, and a library that has any is never unloaded.
#pragma GCC visibility push(hidden)
#endif

#define INLINE __device__ __forceinline__
#define ALWAYS_INLINE __attribute__((always_inline))

// THREADS and WIDE_THREADS are the two block sizes. A thread takes TILE consecutive rows at a time.
#if defined(__CUDACC__)
constexpr u32 WARP = 32, THREADS = 256, WIDE_THREADS = 1024, TILE = 8;
#elif defined(EMULATOR)
constexpr u32 WARP = 32, THREADS = 64, WIDE_THREADS = 128, TILE = 8;
#else
#define ONE_THREAD_BLOCKS
constexpr u32 WARP = 1, THREADS = 1, WIDE_THREADS = 1, TILE = 256;
#endif

// A loop that can run long tells a `Watch` of each turn. After an interrupt the thread ends there, so that no code goes
// on with the outcome of a loop that was cut short. Every kernel has a `stop` to make its `Watch` from.
#ifdef __CUDACC__
// A word of the stream's, in device memory. It is not zero from an interrupt until the stream is idle.
typedef const u32* Stop;
INLINE void end_if(bool stopped) { if (stopped) asm volatile("exit;"); }
INLINE void poll(Stop stop) { end_if(*(const volatile u32*)stop); }
// The kernels that are queued behind a stopped one must not read what it left. A cached read does for that.
INLINE void poll_at_start(Stop stop) { end_if(*stop); }
#else
typedef Block* Stop;
INLINE void end_if(bool) {}  // A block ends as a whole.
INLINE void poll(Stop stop) { stop->poll(stop); running = stop; }  // A signal handler may have run this same kernel.
INLINE void poll_at_start(Stop) {}
#endif

struct Watch {
  // In turns of an inner loop. A GPU's thread polls once in 32 tiles, and a core once in 16.
  static constexpr i32 POLL_EVERY = WARP > 1 ? 256 : 4096, TILE_TURNS = TILE;
  Stop stop;
  i32 left = POLL_EVERY;
  INLINE Watch(Stop stop) : stop(stop) { poll_at_start(stop); }
  INLINE void count(i32 turns) { if (__builtin_expect((left -= turns) <= 0, 0)) left = POLL_EVERY, poll(stop); }
};

#ifdef __CUDACC__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define KERNEL(name, threads) extern "C" __global__ void __launch_bounds__(threads) name(const Args a, Stop stop)
extern __shared__ u64 dynamic_shared[];
INLINE u64* shared_memory() { return dynamic_shared; }
#else
#define UNROLL
#define NO_UNROLL
// `a` is a copy, so that the compiler knows that no store changes it.
#define KERNEL(name, threads) \
  static void name##_block(const Args a, Stop stop); \
  extern "C" __attribute__((visibility("default"))) void name(const Args* a, Block* block) { \
    running = block; \
    name##_block(*a, block); \
  } \
  static void name##_block(const Args a, Stop stop)
INLINE u64* shared_memory() { return (u64*)running->shared; }
#endif
