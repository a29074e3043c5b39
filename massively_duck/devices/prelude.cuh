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

#ifdef __CUDACC__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define KERNEL(name, threads) extern "C" __global__ void __launch_bounds__(threads) name(const Args a)
extern __shared__ u64 dynamic_shared[];
INLINE u64* shared_memory() { return dynamic_shared; }
#else
#define UNROLL
#define NO_UNROLL
// `a` is a copy, so that the compiler knows that no store changes it.
#define KERNEL(name, threads) \
  static void name##_block(const Args a); \
  extern "C" void name(const Args* a, Block* block) { running = block; name##_block(*a); } \
  static void name##_block(const Args a)
INLINE u64* shared_memory() { return (u64*)running->shared; }
#endif
