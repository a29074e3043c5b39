// Prefix scans and segment trees over the states in `S`. See folds.cuh. A state's words are `W`.

alias State__K = array<u64, WORDS__K>;

@if(sum_u64) fn merged_states__K(x: State__K, y: State__K) -> State__K { return State__K(x[0] + y[0]); }
@if(sum_f64) fn merged_states__K(x: State__K, y: State__K) -> State__K { return State__K(add_f64(x[0], y[0])); }
@if(greatest_u64) fn merged_states__K(x: State__K, y: State__K) -> State__K { return State__K(greater_u64(x[0], y[0])); }
@if(sum_u128) fn merged_states__K(x: State__K, y: State__K) -> State__K {
  let total = add_u128(Wide(x[0], x[1]), Wide(y[0], y[1]));
  return State__K(total.x, total.y);
}
@if(greatest_u128) fn merged_states__K(x: State__K, y: State__K) -> State__K {
  let best = greater_u128(Wide(x[0], x[1]), Wide(y[0], y[1]));
  return State__K(best.x, best.y);
}

// The count, each variable's mean, and the sums of products of deviations, by Chan's update.
fn merged_states__K(x: State__K, y: State__K) -> State__K {
  if (y[0] == 0lu) { return x; }
  if (x[0] == 0lu) { return y; }
  let count = add_f64(x[0], y[0]);
  return moved_moments__K(x, y, count, divide_f64(y[0], count));
}
fn moved_mean(mean: u64, gap: u64, share: u64) -> u64 { return add_f64(mean, multiply_f64(gap, share)); }
fn co_moment(x: u64, y: u64, gap: u64, other_gap: u64, weight: u64) -> u64 {
  return add_f64(x, add_f64(y, multiply_f64(multiply_f64(gap, other_gap), weight)));
}
@if(moments_1) fn moved_moments__K(x: State__K, y: State__K, count: u64, share: u64) -> State__K {
  let p = subtract_f64(y[1], x[1]);
  return State__K(count, moved_mean(x[1], p, share), co_moment(x[2], y[2], p, p, multiply_f64(x[0], share)));
}
@if(moments_2) fn moved_moments__K(x: State__K, y: State__K, count: u64, share: u64) -> State__K {
  let p = subtract_f64(y[1], x[1]);
  let q = subtract_f64(y[2], x[2]);
  let weight = multiply_f64(x[0], share);
  return State__K(count, moved_mean(x[1], p, share), moved_mean(x[2], q, share),
                  co_moment(x[3], y[3], p, p, weight), co_moment(x[4], y[4], p, q, weight), co_moment(x[5], y[5], q, q, weight));
}

@if(counted) fn rows_of__K() -> u32 { return rows_counted__C(a.room); }
fn rows_of__K() -> u32 { return a.room; }

// Flags in `F` are counted into `N`, and their positions listed in `P`. The position after the last row is flagged.
@if(flags) fn items_of__K(rows: u32) -> u32 { return rows + 1u; }
@if(of_totals) fn items_of__K(rows: u32) -> u32 { return rows / FOLD_SPAN + 1u; }
fn items_of__K(rows: u32) -> u32 { return rows; }

@if(flags) fn state_at__K(i: u32, count: u32) -> State__K { return State__K(u64(i + 1u == count || load8__F(i) != 0u)); }
fn state_at__K(i: u32, count: u32) -> State__K {
  var state: State__K;
  state[WORD__W] = load64__S(i * WORDS__K + WORD__W);
  return state;
}

@if(flags) fn put_state__K(i: u32, own: State__K, state: State__K) {
  store32__N(i, low32(state[0]));
  if (own[0] != 0lu) { list_position__K(low32(state[0]) - 1u, i); }
}
fn put_state__K(i: u32, own: State__K, state: State__K) {
  store64__S(i * WORDS__K + WORD__W, state[WORD__W]);
}
@if(positions) fn list_position__K(at: u32, i: u32) { store32__P(at, i); }
fn list_position__K(at: u32, i: u32) {}

@if(heads) fn is_head__K(i: u32) -> u32 { return load8__H(i); }
fn is_head__K(i: u32) -> u32 { return 0u; }

// The merge of a stretch of rows from its last head on.
struct Stretch__K { state: State__K, has_head: u32 }

fn extended__K(earlier: Stretch__K, later: Stretch__K) -> Stretch__K {
  if (later.has_head != 0u) { return later; }
  return Stretch__K(merged_states__K(earlier.state, later.state), earlier.has_head);
}

const FOLD_SPAN = THREADS * TILE;
const FOLD_ITEMS = 8u;
var<workgroup> stretches__K: array<Stretch__K, THREADS>;

// A workgroup's scan of some items, after those that `carried` holds. Returns the carry for the next.
fn scan_span__K(begin: u32, end: u32, count: u32, carried: Stretch__K, writes: bool) -> Stretch__K {
  var carry = carried;
  for (var at = begin; at < end; at += THREADS * FOLD_ITEMS) {
    let first = at + thread * FOLD_ITEMS;
    let last = min(first + FOLD_ITEMS, end);
    var through = Stretch__K();
    if (thread == 0u) { through = carry; }
    for (var i = first; i < last; i++) { through = extended__K(through, Stretch__K(state_at__K(i, count), is_head__K(i))); }
    stretches__K[thread] = through;
    workgroupBarrier();
    for (var gap = 1u; gap < THREADS; gap *= 2u) {
      if (thread >= gap) { through = extended__K(stretches__K[thread - gap], through); }
      workgroupBarrier();
      stretches__K[thread] = through;
      workgroupBarrier();
    }
    var before = carry;
    if (thread != 0u) { before = stretches__K[thread - 1u]; }
    carry = stretches__K[THREADS - 1u];
    workgroupBarrier();
    for (var i = first; writes && i < last; i++) {
      let own = state_at__K(i, count);
      before = extended__K(before, Stretch__K(own, is_head__K(i)));
      put_state__K(i, own, before.state);
    }
  }
  return carry;
}

// The three jobs of a scan are three launches, so no workgroup waits for another. `T` and `U` have each span's stretch.
fn reduce_spans__K(group: u32, groups: u32) {
  let count = items_of__K(rows_of__K());
  for (var span = a.first_tile / THREADS + group; span * THREADS < a.end_tile; span += groups) {
    let total = scan_span__K(span * FOLD_SPAN, min(span * FOLD_SPAN + FOLD_SPAN, count), count, Stretch__K(), false);
    if (thread == 0u) {
      store64__T(span * WORDS__K + WORD__W, total.state[WORD__W]);
      store8__U(span, u32(total.has_head != 0u));
    }
  }
}

fn scan_totals__K(group: u32, groups: u32) {
  let count = items_of__K(rows_of__K());
  if (group == 0u) { scan_span__K(0u, count, count, Stretch__K(), true); }
}

@if(totals) fn carry_into__K(span: u32) -> Stretch__K {
  var carry = Stretch__K();
  if (span != 0u) { carry.state[WORD__W] = load64__T((span - 1u) * WORDS__K + WORD__W); }
  return carry;
}
fn carry_into__K(span: u32) -> Stretch__K { return Stretch__K(); }

fn scan_spans__K(group: u32, groups: u32) {
  let count = items_of__K(rows_of__K());
  for (var span = a.first_tile / THREADS + group; span * THREADS < a.end_tile; span += groups) {
    scan_span__K(span * FOLD_SPAN, min(span * FOLD_SPAN + FOLD_SPAN, count), count, carry_into__K(span), true);
  }
}

// A node merges FANOUT of the level below. The levels lie one after another, the first with room for `a.room` leaves.
const FANOUT = 8u;

fn merged_range__K(start: State__K, begin: u32, end: u32) -> State__K {
  var total = start;
  for (var i = begin; i < end; i++) { total = merged_states__K(total, state_at__K(i, 0u)); }
  return total;
}

fn build_level__K(group: u32, groups: u32) {
  var nodes = 0u;
  var room = a.room;
  var count = rows_of__K();
  for (var level = a.level; level > 1u; level--) {
    nodes += room;
    room /= FANOUT;
    count /= FANOUT;
  }
  for (var i = a.first_tile + group * THREADS + thread; i < min(count / FANOUT, a.end_tile); i += groups * THREADS) {
    put_state__K(nodes + room + i, State__K(), merged_range__K(State__K(), nodes + i * FANOUT, nodes + i * FANOUT + FANOUT));
  }
}

// From each row's `B` to its `E`, into `R`.
fn fold_ranges__K(group: u32, groups: u32) {
  let rows = min(rows_of__K(), a.end_tile);
  for (var row = a.first_tile + group * THREADS + thread; row < rows; row += groups * THREADS) {
    var total = State__K();
    var range = vec2(load32__B(row), max(load32__B(row), min(load32__E(row), a.room)));
    var nodes = 0u;
    var room = a.room;
    for (var levels = a.level; levels != 0u && range.y - range.x > 2u * FANOUT; levels--) {
      let parents = vec2(range.x + FANOUT - 1u, range.y) / FANOUT;
      total = merged_range__K(total, nodes + range.x, nodes + parents.x * FANOUT);
      total = merged_range__K(total, nodes + parents.y * FANOUT, nodes + range.y);
      range = parents;
      nodes += room;
      room /= FANOUT;
    }
    total = merged_range__K(total, nodes + range.x, nodes + min(range.y, range.x + 2u * FANOUT));
    store64__R(row * WORDS__K + WORD__W, total[WORD__W]);
  }
}
