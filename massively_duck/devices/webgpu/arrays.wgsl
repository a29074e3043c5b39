// Elements of every width, from the few functions that shader.py gives a binding. An index counts elements.

fn low32(x: u64) -> u32 { return u32(x); }
fn high32(x: u64) -> u32 { return u32(x >> 32u); }
fn join32(halves: vec2<u32>) -> u64 { return u64(halves.x) | (u64(halves.y) << 32u); }
// Mesa 22 compares `i64(x)` with a constant as though x had no sign.
fn widened(x: i32) -> i64 { return i64(join32(vec2(u32(x), u32(x >> 31u)))); }

// A view is part of the binding `B`.
@if(view) fn load32__A(i: u32) -> u32 { return load32__B(START__A + i); }
@if(view) fn load_pair__A(i: u32) -> vec2<u32> { return vec2(load32__A(2u * i), load32__A(2u * i + 1u)); }
@if(view) fn load_quad__A(i: u32) -> vec4<u32> { return vec4(load_pair__A(2u * i), load_pair__A(2u * i + 1u)); }
@if(view) fn store32__A(i: u32, x: u32) { store32__B(START__A + i, x); }
@if(view) fn atomic_add32__A(i: u32, x: u32) -> u32 { return atomic_add32__B(START__A + i, x); }
@if(view) fn atomic_max32__A(i: u32, x: u32) -> u32 { return atomic_max32__B(START__A + i, x); }
@if(view) fn atomic_and32__A(i: u32, x: u32) -> u32 { return atomic_and32__B(START__A + i, x); }
@if(view) fn atomic_or32__A(i: u32, x: u32) -> u32 { return atomic_or32__B(START__A + i, x); }

fn load8__A(i: u32) -> u32 { return (load32__A(i >> 2u) >> ((i & 3u) * 8u)) & 0xFFu; }
fn load16__A(i: u32) -> u32 { return (load32__A(i >> 1u) >> ((i & 1u) * 16u)) & 0xFFFFu; }
fn load64__A(i: u32) -> u64 { return join32(load_pair__A(i)); }
fn load128__A(i: u32) -> vec2<u64> {
  let words = load_quad__A(i);
  return vec2(join32(words.xy), join32(words.zw));
}

// Other threads write the rest of the word.
fn store_bits__A(word: u32, shift: u32, mask: u32, x: u32) {
  if (x != mask) { atomic_and32__A(word, ~((mask ^ x) << shift)); }
  if (x != 0u) { atomic_or32__A(word, x << shift); }
}
fn store8__A(i: u32, x: u32) { store_bits__A(i >> 2u, (i & 3u) * 8u, 0xFFu, x); }
fn store16__A(i: u32, x: u32) { store_bits__A(i >> 1u, (i & 1u) * 16u, 0xFFFFu, x); }
fn store64__A(i: u32, x: u64) {
  store32__A(2u * i, low32(x));
  store32__A(2u * i + 1u, high32(x));
}
fn store128__A(i: u32, x: vec2<u64>) {
  store64__A(2u * i, x.x);
  store64__A(2u * i + 1u, x.y);
}

// Compare and swap. They give what was there, and no thread ever waits for another.
fn swap32__A(i: u32, old: u32, x: u32) -> u32 {
  var tried: vec2<u32>;
  loop {
    tried = try_swap32__A(i, old, x);
    if (tried.y != 0u || tried.x != old) { break; }
  }
  return tried.x;
}
fn swap64__A(i: u32, old: u64, x: u64) -> u64 {
  var tried: vec2<u64>;
  loop {
    tried = try_swap64__A(i, old, x);
    if (tried.y != 0lu || tried.x != old) { break; }
  }
  return tried.x;
}

// Without 64-bit atomics these go half by half, so the word is right only once the kernel has ended.
@if(wide) fn add64__A(i: u32, x: u64) { atomic_add64__A(i, x); }
fn add64__A(i: u32, x: u64) {
  let high = high32(x) + u32(atomic_add32__A(2u * i, low32(x)) + low32(x) < low32(x));
  if (high != 0u) { atomic_add32__A(2u * i + 1u, high); }
}
@if(wide) fn or64__A(i: u32, x: u64) { atomic_or64__A(i, x); }
fn or64__A(i: u32, x: u64) {
  atomic_or32__A(2u * i, low32(x));
  if (high32(x) != 0u) { atomic_or32__A(2u * i + 1u, high32(x)); }
}
@if(wide) fn xor64__A(i: u32, x: u64) { atomic_xor64__A(i, x); }
fn xor64__A(i: u32, x: u64) {
  atomic_xor32__A(2u * i, low32(x));
  atomic_xor32__A(2u * i + 1u, high32(x));
}

// For a word whose upper half stays zero.
@if(wide) fn max_low__A(i: u32, x: u32) { atomic_max64__A(i, u64(x)); }
fn max_low__A(i: u32, x: u32) { atomic_max32__A(2u * i, x); }

// Raises a word to a lower bound of `x`: all of it, or else its upper half.
@if(wide) fn raise__A(i: u32, x: u64) {
  if (x > load64__A(i)) { atomic_max64__A(i, x); }
}
fn raise__A(i: u32, x: u64) {
  if (high32(x) > load32__A(2u * i + 1u)) { atomic_max32__A(2u * i + 1u, high32(x)); }
}

// Adds to a 64-bit counter, and gives the lower half that it had. A run in which that wraps is void.
fn take__A(count: u32) -> u32 {
  let before = atomic_add32__A(0u, count);
  if (before + count < count) { atomic_add32__A(1u, 1u); }
  return before;
}

// Threads are in teams of 16. Each team has a spare word, so that teams lie in different banks.
var<workgroup> partial_sums: array<u32, THREADS / 16u * 17u>;

// The sum over the threads before this one. The whole workgroup must call it.
fn sum_before(x: u32) -> u32 {
  let team = thread / 16u;
  partial_sums[thread + team] = x;
  workgroupBarrier();
  if (thread < THREADS / 16u) {
    var total = 0u;
    for (var member = 0u; member < 16u; member++) {
      let own = partial_sums[17u * thread + member];
      partial_sums[17u * thread + member] = total;
      total += own;
    }
    partial_sums[17u * thread + 16u] = total;
  }
  workgroupBarrier();
  var before = partial_sums[thread + team];
  for (var other = 0u; other < THREADS / 16u; other++) {
    before += select(0u, partial_sums[17u * other + 16u], other < team);
  }
  workgroupBarrier();
  return before;
}
