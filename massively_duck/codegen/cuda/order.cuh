// Finding the first rows of an order without sorting.

// Tiles are dealt into buckets, and each bucket learns its best priority. The k-th best of those is reached by k
// different rows, so no row below it is among the first k; and few more than k rows lie above it.
struct BucketWriter {
  u64* buckets;
  u32 count, bucket = 0;
  u64 best = 0;
  INLINE BucketWriter(u64* buckets, u32 count) : buckets(buckets), count(count) {}
  INLINE void offer(u32 first, u64 priority) {
    u32 next = first / TILE & (count - 1);
    if (next != bucket) finish();
    bucket = next, best = greater(best, priority);
  }
  INLINE void finish() {
    if (best && best > __ldcg(buckets + bucket)) atomicMax(buckets + bucket, best);
    best = 0;
  }
};

// Raises `threshold` to the k-th best of the buckets. A warp counts the rivals of one bucket at a time.
INLINE void find_threshold(const u64* buckets, u32 count, u32 k, u64* threshold) {
  for (u32 b = (blockIdx.x * THREADS + threadIdx.x) / WARP; b < count; b += gridDim.x * THREADS / WARP) {
    u32 as_good = 0;
    for (u32 other = lane(); other < count; other += WARP) as_good += buckets[other] >= buckets[b];
    if (warp_sum(as_good) >= k && !lane() && buckets[b] > __ldcg(threshold)) atomicMax(threshold, buckets[b]);
  }
}
