// Uses what the kernels rely on, so that known_answers.py can compare the results. `I` holds pairs of numbers.

var<workgroup> trial_tally: array<atomic<u32>, 4>;

fn trial_integers__K(group: u32, groups: u32) {
  for (var i = a.first_tile + group * THREADS + thread; i < a.end_tile; i += groups * THREADS) {
    let x = load64__I(2u * i);
    let y = load64__I(2u * i + 1u);
    store64__O(6u * i, x * y + (x >> (i & 63u)) - (y << (i & 63u)));
    store64__O(6u * i + 1u, x / ((y >> (i & 63u)) | 1lu));
    store64__O(6u * i + 2u, u64(i64(x) / i64((y >> 40u) | 1lu)));
    store64__O(6u * i + 3u, u64(widened(i32(low32(x))) + (i64(y) >> (i & 63u))));
    store64__O(6u * i + 4u, u64(x < y) + 2lu * u64(i64(x) < i64(y)) + 4lu * u64(countLeadingZeros(high32(y) >> (i & 31u))));
    store64__O(6u * i + 5u, u64(widened(i32(low32(x)) / i32((low32(y) >> 20u) | 1u))) + u64(widened(i32(low32(y))) < -5li));
    store8__B(i, low32(x) & 0xFFu);
    add64__W(0u, x);
    xor64__W(1u, y);
    max_low__W(2u, low32(x));
    atomicAdd(&trial_tally[i & 3u], 1u);
  }
  workgroupBarrier();
  if (thread < 4u) { add64__W(3u, u64(atomicLoad(&trial_tally[thread]))); }
  add64__W(4u, u64(sum_before(thread)));
  trial_swap__W(5u);
}

// Each thread adds one by compare and swap, and with wide atomics a second by exchanges, as floats are added.
@if(wide) fn trial_swap__A(i: u32) {
  var held = 1lu;
  while (held != 0lu) { held = atomic_exchange64__A(i, atomic_exchange64__A(i, 0lu) + held); }
  var seen = 0lu;
  loop {
    let before = swap64__A(i, seen, seen + 1lu);
    if (before == seen) { break; }
    seen = before;
  }
}
fn trial_swap__A(i: u32) {
  var seen = 0u;
  loop {
    let before = swap32__A(2u * i, seen, seen + 1u);
    if (before == seen) { break; }
    seen = before;
  }
}

// As add_f64 and multiply_f64 do it. A driver that fuses the two, or flushes small numbers to zero, fails.
fn trial_doubles__K(group: u32, groups: u32) {
  for (var i = a.first_tile + group * THREADS + thread; i < a.end_tile; i += groups * THREADS) {
    let x = bitcast<f64>(load64__I(2u * i));
    let product = bitcast<u64>(x * bitcast<f64>(load64__I(2u * i + 1u))) ^ join32(vec2(a.zero));
    store64__O(i, bitcast<u64>(bitcast<f64>(product) + x));
  }
}
