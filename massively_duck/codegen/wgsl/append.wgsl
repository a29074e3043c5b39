// Hands out positions in an output. The counter runs on past the output's end, and so tells how much room is needed.

var<workgroup> thread_counts: array<u32, THREADS>;
var<workgroup> team_counts: array<atomic<u32>, THREADS / 16u>;
var<workgroup> reserved_from: u32;
var<private> reserved: u32;

// Takes `count` positions for this thread, in the order of the threads, at one atomic a workgroup. All must call it.
fn reserve__A(count: u32) {
  thread_counts[thread] = count;
  if (count != 0u) { atomicAdd(&team_counts[thread / 16u], count); }
  workgroupBarrier();
  var before = 0u;
  if (count != 0u || thread == THREADS - 1u) {
    for (var team = 0u; team < thread / 16u; team++) { before += atomicLoad(&team_counts[team]); }
    for (var other = thread & ~15u; other < thread; other++) { before += thread_counts[other]; }
  }
  if (thread == THREADS - 1u && before + count != 0u) { reserved_from = take__A(before + count); }
  workgroupBarrier();
  reserved = reserved_from + before;
  if (thread < THREADS / 16u) { atomicStore(&team_counts[thread], 0u); }
  workgroupBarrier();
}

fn next_position() -> u64 {
  reserved++;
  return u64(reserved - 1u);
}

fn take_position__A() -> u64 { return u64(take__A(1u)); }
