// One pass of a stable radix sort, by a digit of eight bits, in three launches.
// Keys move from `S` to `T` and their positions from `P` to `Q`. They are counted by spans, and moved by batches.
// `C` has a row of the spans' counts for each digit, then the digits' totals, then what precedes each batch in its span.

const DIGITS = 256u;  // As many as threads.
// A thread's keys in a batch. Their counts fit in four bits, and an odd stride has no bank conflicts.
const OWN_KEYS = 15u;
const BATCH = THREADS * OWN_KEYS;
const SPAN_BATCHES = 4u;

@if(long_keys) fn digit_at__K(row: u32) -> u32 { return low32(load64__S(row) >> a.shift) & (DIGITS - 1u); }
fn digit_at__K(row: u32) -> u32 { return (load32__S(row) >> a.shift) & (DIGITS - 1u); }

@if(long_keys) fn move_key__K(row: u32, to: u32) { store_pair__T(to, load_pair__S(row)); }
fn move_key__K(row: u32, to: u32) { store32__T(to, load32__S(row)); }

@if(with_order) fn move_position__K(row: u32, to: u32) {
  var position = row;
  if (a.shift != 0u) { position = load32__P(2u * row); }
  store_pair__Q(to, vec2(position, 0u));
}
fn move_position__K(row: u32, to: u32) {}

fn count_before_batch(batch: u32) -> u32 { return DIGITS * (a.spans + 1u + batch) + thread; }

var<workgroup> digit_counts: array<atomic<u32>, DIGITS>;

fn count_digits__K(group: u32, groups: u32) {
  for (var span = a.first_tile / THREADS + group; span * THREADS < a.end_tile; span += groups) {
    var count = 0u;
    for (var batch = span * SPAN_BATCHES; batch < (span + 1u) * SPAN_BATCHES; batch++) {
      store32__C(count_before_batch(batch), count);
      for (var j = 0u; j < OWN_KEYS; j++) {
        let row = batch * BATCH + j * THREADS + thread;
        let digit = digit_at__K(min(row, a.rows - 1u));
        if (row < a.rows) { atomicAdd(&digit_counts[digit], 1u); }
      }
      workgroupBarrier();
      count += atomicExchange(&digit_counts[thread], 0u);
      workgroupBarrier();
    }
    store32__C(thread * a.spans + span, count);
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

// A batch is first sorted in workgroup memory, so that neighbouring threads write neighbouring keys.
// An entry is a key's place in the batch above its digit.
var<workgroup> entries: array<u32, BATCH>;
// A count for each half digit and thread. Those of the half digits from 8 lie in the words' upper halves.
var<workgroup> half_counts: array<u32, 9u * THREADS>;
var<workgroup> lower_total: u32;

fn skewed(i: u32) -> u32 { return i + i / 8u; }

// Sorts the entries by their four bits at `shift`, stably.
fn sort_entries(shift: u32) {
  var own: array<u32, OWN_KEYS>;
  var counts = 0lu;
  for (var j = 0u; j < OWN_KEYS; j++) {
    let entry = entries[thread * OWN_KEYS + j];
    let field = ((entry >> shift) & 15u) * 4u;
    own[j] = entry | (low32(counts >> field) << 28u);  // With its rank among the thread's equal ones.
    counts += 1lu << field;
  }
  for (var w = 0u; w < 8u; w++) {
    let pair = (vec2(low32(counts), high32(counts)) >> vec2(4u * w)) & vec2(15u);
    half_counts[skewed(w * THREADS + thread)] = pair.x | (pair.y << 16u);
  }
  workgroupBarrier();
  var total = 0u;
  for (var w = 0u; w < 8u; w++) { total += half_counts[9u * thread + w]; }
  var before = sum_before(total);
  for (var w = 0u; w < 8u; w++) {
    let count = half_counts[9u * thread + w];
    half_counts[9u * thread + w] = before;
    before += count;
  }
  if (thread == THREADS - 1u) { lower_total = before & 0xFFFFu; }
  workgroupBarrier();
  let lower = lower_total;
  for (var j = 0u; j < OWN_KEYS; j++) {
    let half_digit = (own[j] >> shift) & 15u;
    let both = half_counts[skewed((half_digit & 7u) * THREADS + thread)];
    entries[select(both & 0xFFFFu, lower + (both >> 16u), half_digit >= 8u) + (own[j] >> 28u)] = own[j] & 0x0FFFFFFFu;
  }
  workgroupBarrier();
}

// Where each digit's keys go, less the place of its first entry.
var<workgroup> digit_places: array<u32, DIGITS>;

fn scatter__K(group: u32, groups: u32) {
  let digit_start = sum_before(load32__C(DIGITS * a.spans + thread));
  for (var batch = a.first_tile / THREADS + group; batch * THREADS < a.end_tile; batch += groups) {
    let first = batch * BATCH;
    let count = min(a.rows - first, BATCH);
    let before_span = load32__C(thread * a.spans + batch / SPAN_BATCHES);
    digit_places[thread] = digit_start + before_span + load32__C(count_before_batch(batch));
    for (var j = 0u; j < OWN_KEYS; j++) {
      let i = j * THREADS + thread;
      entries[i] = (i << 8u) | select(DIGITS - 1u, digit_at__K(first + min(i, count - 1u)), i < count);
    }
    workgroupBarrier();
    for (var shift = 0u; shift < 8u; shift += 4u) { sort_entries(shift); }
    for (var j = 0u; j < OWN_KEYS; j++) {
      let i = j * THREADS + thread;
      let digit = entries[i] & (DIGITS - 1u);
      if (digit != (entries[max(i, 1u) - 1u] & (DIGITS - 1u))) { digit_places[digit] -= i; }
    }
    workgroupBarrier();
    for (var j = 0u; j < OWN_KEYS; j++) {
      let i = j * THREADS + thread;
      if (i < count) {
        let row = first + (entries[i] >> 8u);
        let to = digit_places[entries[i] & (DIGITS - 1u)] + i;
        move_key__K(row, to);
        move_position__K(row, to);
      }
    }
    workgroupBarrier();
  }
}
