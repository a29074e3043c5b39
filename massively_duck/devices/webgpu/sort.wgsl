// One pass of a stable radix sort, by a digit of eight bits, in three launches. A workgroup takes a span of keys.
// Keys move from `S` to `T` and their positions from `P` to `Q`. `C` has a row of counts for each digit, then totals.

const DIGITS = 256u;  // As many as threads.
const SPAN = THREADS * TILE;

@if(long_keys) fn key_at__K(row: u32) -> u64 { return load64__S(row); }
fn key_at__K(row: u32) -> u64 { return u64(load32__S(row)); }
@if(long_keys) fn put_key__K(row: u32, key: u64) { store64__T(row, key); }
fn put_key__K(row: u32, key: u64) { store32__T(row, low32(key)); }

@if(with_order) fn move_position__K(row: u32, to: u32) {
  var position = row;
  if (a.shift != 0u) { position = load32__P(2u * row); }
  store64__Q(to, u64(position));
}
fn move_position__K(row: u32, to: u32) {}

fn digit_of(key: u64) -> u32 { return low32(key >> a.shift) & (DIGITS - 1u); }

var<workgroup> digit_counts: array<atomic<u32>, DIGITS>;

fn count_digits__K(group: u32, groups: u32) {
  for (var span = a.first_tile / THREADS + group; span * THREADS < a.end_tile; span += groups) {
    let end = min(span * SPAN + SPAN, a.rows);
    for (var row = span * SPAN + thread; row < end; row += THREADS) {
      atomicAdd(&digit_counts[digit_of(key_at__K(row))], 1u);
    }
    workgroupBarrier();
    store32__C(thread * a.spans + span, atomicExchange(&digit_counts[thread], 0u));
    workgroupBarrier();
  }
}

// Replaces each count with the sum of those before it in its digit's row.
fn scan_counts__K(group: u32, groups: u32) {
  let each = (a.spans + THREADS - 1u) / THREADS;
  let begin = min(thread * each, a.spans);
  let end = min(begin + each, a.spans);
  for (var digit = group; digit < DIGITS; digit += groups) {
    var own = 0u;
    for (var span = begin; span < end; span++) { own += load32__C(digit * a.spans + span); }
    var before = sum_before(own);
    for (var span = begin; span < end; span++) {
      let count = load32__C(digit * a.spans + span);
      store32__C(digit * a.spans + span, before);
      before += count;
    }
    if (thread == THREADS - 1u) { store32__C(DIGITS * a.spans + digit, before); }
  }
}

// For each digit, a bit for each thread whose key has it, and where its next key goes.
var<workgroup> digit_holders: array<atomic<u32>, DIGITS * THREADS / 32u>;
var<workgroup> digit_places: array<u32, DIGITS>;

fn scatter__K(group: u32, groups: u32) {
  let digit_start = sum_before(load32__C(DIGITS * a.spans + thread));
  let own_word = thread / 32u;
  let own_bit = 1u << (thread % 32u);
  for (var span = a.first_tile / THREADS + group; span * THREADS < a.end_tile; span += groups) {
    digit_places[thread] = digit_start + load32__C(thread * a.spans + span);
    let end = min(span * SPAN + SPAN, a.rows);
    for (var first = span * SPAN; first < end; first += THREADS) {
      let row = first + thread;
      var key = 0lu;
      if (row < end) {
        key = key_at__K(row);
        atomicOr(&digit_holders[own_word * DIGITS + digit_of(key)], own_bit);
      }
      workgroupBarrier();
      if (row < end) {
        let digit = digit_of(key);
        var to = digit_places[digit] + countOneBits(atomicLoad(&digit_holders[own_word * DIGITS + digit]) & (own_bit - 1u));
        for (var w = 0u; w < own_word; w++) { to += countOneBits(atomicLoad(&digit_holders[w * DIGITS + digit])); }
        put_key__K(to, key);
        move_position__K(row, to);
      }
      workgroupBarrier();
      var taken = 0u;
      for (var w = 0u; w < THREADS / 32u; w++) { taken += countOneBits(atomicExchange(&digit_holders[w * DIGITS + thread], 0u)); }
      digit_places[thread] += taken;
      workgroupBarrier();
    }
  }
}
