// Finding the first rows of an order without sorting. See order.cuh and partition_buckets.cuh.
// Without 64-bit atomics a bucket keeps the upper half of its best priority, which only lowers the threshold.

var<private> bucket_count__S: u32;
var<private> own_bucket__S: u32;
var<private> own_best__S: u64;

@if(buckets) fn open__S(count: u32) { bucket_count__S = count; }

fn offer_row__S(row: u32, priority: u64) {
  let next = (row / TILE) & (bucket_count__S - 1u);
  if (next != own_bucket__S) { finish__S(); }
  own_bucket__S = next;
  own_best__S = greater_u64(own_best__S, priority);
}

@if(buckets) fn finish__S() {
  if (own_best__S != 0lu) { raise__A(own_bucket__S, own_best__S); }
  own_best__S = 0lu;
}

fn rivals_of__A(first: u32, count: u32, best: u64) -> u32 {
  var as_good = 0u;
  for (var pair = first / 2u; pair < (first + count) / 2u; pair++) {
    let others = load128__A(pair);
    as_good += u32(others.x >= best) + u32(others.y >= best);
  }
  return as_good;
}

// A thread counts the rivals of one bucket.
fn find_threshold__K(count: u32, k: u32) {
  for (var b = grid_thread; b < count; b += grid_threads) {
    let best = load64__X(b);
    if (rivals_of__X(0u, count, best) >= k) { raise__Y(0u, best); }
  }
}

fn offer_to_partition__A(count: u32, part: u64, priority: u64) {
  raise__A(low32(part) * count + (low32(mix_u64(priority)) & (count - 1u)), priority);
}

fn partition_threshold__A(part: u32, count: u32, k: u32) -> u64 {
  var threshold = 0lu;
  for (var b = 0u; b < count; b++) {
    let best = load64__A(part * count + b);
    if (best > threshold && rivals_of__A(part * count, count, best) >= k) { threshold = best; }
  }
  return threshold;
}
