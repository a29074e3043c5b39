// Hands out positions in an output. The counter runs on past the output's end, and so tells how much room is needed.

// The first of this thread's `count` positions, at one atomic a warp. Every lane must call it.
INLINE u64 reserve(u64* counter, u32 count) {
  const u32 through = warp_sum_through(count);
  u64 start = lane() == WARP - 1 && through ? atomicAdd(counter, (u64)through) : 0;
  return __shfl_sync(ALL_LANES, start, WARP - 1) + through - count;
}
