// The ways in which rows reach their groups. A sink `S` has the words `W`, and each line that names them is for each.
//
// | Strategy        | A thread's registers hold | Then they go to                              |
// |-----------------|---------------------------|----------------------------------------------|
// | `reduce`        | all of its rows           | copies of the one slot, in workgroup memory  |
// | `private_slots` | one row                   | copies of the table, in workgroup memory     |
// | `shared_table`  | a run of one key          | the same                                     |
// | `global_table`  | a run of one key          | a cache of hot groups, or else device memory |
// | `segments`      | a run of one key          | device memory                                |

var<private> group_slots__S: u32;
var<private> size__S: u32;  // The copies of the table, or the cache's lines. A power of two.
var<private> running_slot__S: u32;

@if(own) fn open__S(slots: u32, size: u32) {
  group_slots__S = slots;
  size__S = THREADS;
  running_slot__S = NONE;
  for (var slot = 0u; slot < slots; slot++) {
    cells__W[own_copy__S(slot)] = 0lu;
  }
}

@if(groups) fn open__S(slots: u32, size: u32) {
  group_slots__S = slots;
  size__S = size;
  running_slot__S = NONE;
}

@if(reduce) fn add_state__S(slot: u32) {
  running_slot__S = 0u;
  running__W = merged__W(running__W, offered__W);
}

// So few keys seldom come in runs that a branch for those would cost more than it spares.
@if(private_slots) fn add_state__S(slot: u32) {
  merge_in_cell__W(own_copy__S(slot), offered__W);
}

fn add_state__S(slot: u32) {
  if (slot != running_slot__S) {
    end_run__S();
    running_slot__S = slot;
    running__W = offered__W;
  } else {
    running__W = merged__W(running__W, offered__W);
  }
}

fn end_run__S() {
  if (running_slot__S != NONE) { add_run__S(running_slot__S); }
}

@if(segments) fn add_run__S(slot: u32) {
  merge_globally__W(slot, running__W);
}

@if(segments) fn finish__S() { end_run__S(); }

// Neighbouring threads have neighbouring copies, so that their atomics do not collide in a bank.
fn own_copy__S(slot: u32) -> u32 { return slot * size__S + (thread & (size__S - 1u)); }

@if(copies) fn add_run__S(slot: u32) {
  merge_in_cell__W(own_copy__S(slot), running__W);
}

@if(copies) fn finish__S() {
  end_run__S();
  workgroupBarrier();
  for (var slot = thread; slot < group_slots__S; slot += THREADS) {
    running__W = 0lu;
    for (var copy = 0u; copy < size__S; copy++) {
      let at = slot * size__S + ((copy + thread) & (size__S - 1u));
      running__W = merged__W(running__W, cell__W(at));
    }
    merge_globally__W(slot, running__W);
  }
}

// Atomics on one address take turns, so a hot key would decide the time. A line goes to the first group that asks, and a
// hot key is almost sure to be among those. Each workgroup has its own hash, so that no group misses in all of them.
var<workgroup> line_owners__S: array<atomic<u32>, CELLS__S>;

@if(global_table) fn add_run__S(slot: u32) {
  let at = ((slot * (0x9E3779B1u + grid_thread / THREADS * 0x3C6EF372u)) >> 16u) & (size__S - 1u);
  var owner = atomicLoad(&line_owners__S[at]);
  if (owner == 0u) {
    let tried = atomicCompareExchangeWeak(&line_owners__S[at], 0u, slot + 1u);
    owner = select(tried.old_value, slot + 1u, tried.exchanged);
  }
  if (owner == slot + 1u) {
    merge_in_cell__W(at, running__W);
  } else {
    merge_globally__W(slot, running__W);
  }
}

@if(global_table) fn finish__S() {
  end_run__S();
  workgroupBarrier();
  for (var at = thread; at < size__S; at += THREADS) {
    let owner = atomicLoad(&line_owners__S[at]);
    if (owner != 0u) {
      merge_globally__W(owner - 1u, cell__W(at));
    }
  }
}
