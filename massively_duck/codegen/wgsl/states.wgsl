// One word of an aggregate's state, `W`, whose trait says how it merges. See states.cuh.
// `low_max` is a maximum of numbers below 2^32. `max` and `float_add` need 64-bit atomics.

var<private> offered__W: u64;  // The row's, which the row program sets before it calls `add_state`.
var<private> running__W: u64;

@if(add) fn merged__W(x: u64, y: u64) -> u64 { return x + y; }
@if(float_add) fn merged__W(x: u64, y: u64) -> u64 { return add_f64(x, y); }
@if(max) fn merged__W(x: u64, y: u64) -> u64 { return greater_u64(x, y); }
@if(low_max) fn merged__W(x: u64, y: u64) -> u64 { return u64(max(low32(x), low32(y))); }
@if(or) fn merged__W(x: u64, y: u64) -> u64 { return x | y; }
@if(xor) fn merged__W(x: u64, y: u64) -> u64 { return x ^ y; }

// In device memory, where every strategy ends.
fn merge_globally__W(slot: u32, x: u64) {
  if (x != 0lu) { merge_at__W(slot * STRIDE__W + OFFSET__W, x); }
}

@if(add) fn merge_at__W(i: u32, x: u64) { add64__A(i, x); }
@if(max) fn merge_at__W(i: u32, x: u64) { atomic_max64__A(i, x); }
@if(low_max) fn merge_at__W(i: u32, x: u64) { max_low__A(i, low32(x)); }
@if(or) fn merge_at__W(i: u32, x: u64) { or64__A(i, x); }
@if(xor) fn merge_at__W(i: u32, x: u64) { xor64__A(i, x); }
// A thread takes the sum away, adds to it and puts it back, and then has to add whatever that displaced. So rivals
// combine their terms, and need about two turns each however many they are. With compare and swap all but one would fail.
@if(float_add) fn merge_at__W(i: u32, x: u64) {
  var held = x;
  while (held != 0lu) { held = atomic_exchange64__A(i, add_f64(atomic_exchange64__A(i, 0lu), held)); }
}

// In workgroup memory that is one thread's own.
@if(own) var<workgroup> cells__W: array<u64, CELLS__W>;
@if(own) fn cell__W(i: u32) -> u64 { return cells__W[i]; }
@if(own) fn merge_in_cell__W(i: u32, x: u64) { cells__W[i] = merged__W(cells__W[i], x); }

// In workgroup memory, which starts as zeros. GPUs have quick atomics there for 32 bits only, so most words lie in
// halves: all the lower ones, and then the upper.
@if(whole) var<workgroup> cells__W: array<atomic<u64>, CELLS__W>;
var<workgroup> cells__W: array<atomic<u32>, 2u * CELLS__W>;

@if(whole) fn cell__W(i: u32) -> u64 { return atomicLoad(&cells__W[i]); }
fn cell__W(i: u32) -> u64 { return join32(vec2(atomicLoad(&cells__W[i]), atomicLoad(&cells__W[CELLS__W + i]))); }

@if(add) fn merge_in_cell__W(i: u32, x: u64) {
  let high = high32(x) + u32(atomicAdd(&cells__W[i], low32(x)) + low32(x) < low32(x));
  if (high != 0u) { atomicAdd(&cells__W[CELLS__W + i], high); }
}
@if(max) fn merge_in_cell__W(i: u32, x: u64) { atomicMax(&cells__W[i], x); }
@if(low_max) fn merge_in_cell__W(i: u32, x: u64) { atomicMax(&cells__W[i], low32(x)); }
@if(or) fn merge_in_cell__W(i: u32, x: u64) {
  atomicOr(&cells__W[i], low32(x));
  if (high32(x) != 0u) { atomicOr(&cells__W[CELLS__W + i], high32(x)); }
}
@if(xor) fn merge_in_cell__W(i: u32, x: u64) {
  atomicXor(&cells__W[i], low32(x));
  atomicXor(&cells__W[CELLS__W + i], high32(x));
}
@if(float_add) fn merge_in_cell__W(i: u32, x: u64) {
  var seen = atomicLoad(&cells__W[i]);
  loop {
    let tried = atomicCompareExchangeWeak(&cells__W[i], seen, add_f64(seen, x));
    if (tried.exchanged) { break; }
    seen = tried.old_value;
  }
}
