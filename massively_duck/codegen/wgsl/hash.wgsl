// Open addressing over 64-bit entries. See hash.cuh.
//
// Neither half of an entry is ever zero, so that it can be claimed with 32-bit atomics, the upper half first. A thread
// that finds its own upper half there goes on to the lower, and the slot is that of whoever writes this. None waits.

const MAX_PROBES = 512u;
const HALF_RADIX = 0xFFFFFFFFlu;
const MOST_KEYS = 0xFFFFFFFE00000001lu;  // Its square.

fn mix_u64(key: u64) -> u64 {
  var x = (key ^ (key >> 32u)) * 0xD6E8FEB86659FD93lu;
  x = (x ^ (x >> 32u)) * 0xD6E8FEB86659FD93lu;
  return x ^ (x >> 32u);
}

// The key's two digits in that radix, each plus one.
fn entry_of_key(key: u64) -> u64 {
  let sum = (key >> 32u) + u64(low32(key));
  let carries = sum >= HALF_RADIX;
  return join32(vec2(low32(sum) + 1u + u32(carries), high32(key) + 1u + u32(carries)));
}
fn key_of_entry(entry: u64) -> u64 { return u64(high32(entry) - 1u) * HALF_RADIX + u64(low32(entry) - 1u); }

fn home_slot(hash: u64, slots: u32) -> u32 { return high32(u64(low32(hash)) * u64(slots)); }
fn slot_after(slot: u32, slots: u32) -> u32 { return select(slot + 1u, 0u, slot + 1u == slots); }

fn find_key__A(slots: u32, stride: u32, key: u64) -> u32 {
  let wanted = entry_of_key(key);
  var slot = home_slot(mix_u64(key), slots);
  var seen = load64__A(slot * stride);
  for (var probes = 1u; seen != 0lu && seen != wanted && probes < MAX_PROBES; probes++) {
    // In a table that is full, every search for an absent key would go to the end, which could trip the watchdog.
    if (probes == 16u && is_run_void()) { break; }
    slot = slot_after(slot, slots);
    seen = load64__A(slot * stride);
  }
  return select(NONE, slot, seen == wanted && key < MOST_KEYS);
}

// What the entry held before. If that is zero it now holds `wanted`. One with another upper half may lack its lower.
@if(wide) fn claim_entry__A(i: u32, wanted: u64) -> u64 {
  let seen = load64__A(i);
  if (seen != 0lu) { return seen; }
  return swap64__A(i, 0lu, wanted);
}
fn claim_entry__A(i: u32, wanted: u64) -> u64 {
  var seen = load_pair__A(i);
  if (seen.y == 0u) { seen.y = swap32__A(2u * i + 1u, 0u, high32(wanted)); }
  if (seen.y != 0u && seen.y != high32(wanted)) { return join32(seen); }
  if (seen.x == 0u) { seen.x = swap32__A(2u * i, 0u, low32(wanted)); }
  return select(join32(vec2(seen.x, high32(wanted))), 0lu, seen.x == 0u);
}

// One thread's insertions into `A`. `B` receives the number of keys, then whether the table was too full.
var<private> table_slots__S: u32;
var<private> table_stride__S: u32;
var<private> keys_added__S: u32;
var<private> is_full__S: bool;

@if(inserter) fn open__S(slots: u32, stride: u32) {
  table_slots__S = slots;
  table_stride__S = stride;
}

fn first_slot__S(hash: u64) -> u32 { return select(home_slot(hash, table_slots__S), NONE, is_full__S); }

fn next_slot__S(slot: u32, probes: u32) -> u32 {
  if (probes + 1u < MAX_PROBES) { return slot_after(slot, table_slots__S); }
  is_full__S = true;
  return NONE;
}

fn claim__S(slot: u32, wanted: u64) -> u64 {
  let seen = claim_entry__A(slot * table_stride__S, wanted);
  keys_added__S += u32(seen == 0lu);
  return seen;
}

// For half a hash above a row's number. A half that is zero is held as one.
fn claim_slot__S(slot: u32, wanted: u64) -> u64 {
  let mark = max(high32(wanted), 1u);
  let seen = claim__S(slot, join32(vec2(low32(wanted), mark)));
  return select(seen, join32(vec2(low32(seen), high32(wanted))), high32(seen) == mark);
}

fn insert_key__S(key: u64) -> u32 {
  if (key >= MOST_KEYS) {
    give_up(OVERFLOW);
    return NONE;
  }
  let wanted = entry_of_key(key);
  var slot = first_slot__S(mix_u64(key));
  for (var probes = 0u; slot != NONE; probes++) {
    let seen = claim__S(slot, wanted);
    if (seen == 0lu || seen == wanted) { break; }
    slot = next_slot__S(slot, probes);
  }
  return slot;
}

fn is_new_key__S(key: u64) -> bool {
  let before = keys_added__S;
  insert_key__S(key);
  return keys_added__S != before;
}

var<workgroup> group_keys__S: array<atomic<u32>, 1>;

@if(inserter) fn finish__S() {
  if (keys_added__S != 0u) { atomicAdd(&group_keys__S[0], keys_added__S); }
  if (is_full__S) {
    store32__B(1u, 1u);
    void_run();
  }
  workgroupBarrier();
  if (thread == 0u) { atomic_add32__B(0u, atomicLoad(&group_keys__S[0])); }
}
