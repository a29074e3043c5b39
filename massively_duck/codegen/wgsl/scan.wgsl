// What the loop over a table's tiles needs. A thread's tile is eight rows, and a bit for each says if it is still wanted.

const NONE = 0xFFFFFFFFu;
const ZONE_ROWS = 65536u;
const ZONE_TILES = ZONE_ROWS / TILE;

var<workgroup> counted_rows: u32;

// The rows that an earlier kernel wrote. Barriers may depend on a number only if it is read in this way.
fn rows_counted__A(room: u32) -> u32 {
  if (thread == 0u) { counted_rows = min(load32__A(0u), room); }
  return workgroupUniformLoad(&counted_rows);
}

fn first_in_zones__A(tile: u32) -> u32 { return load32__A(tile / ZONE_TILES) * ZONE_ROWS + tile % ZONE_TILES * TILE; }

// Which of a thread's rows are among the workgroup's first `count`.
fn tile_rows(count: u32) -> u32 { return (1u << min(count - min(thread * TILE, count), TILE)) - 1u; }
// The same for its stripe: the row of its own number, and every THREADS-th after that.
fn stripe_rows(count: u32) -> u32 { return (1u << ((count + THREADS - 1u - thread) / THREADS)) - 1u; }

// A line for each row of a tile. The four spare words keep neighbouring threads in different banks.
const STRIPE_LINE = THREADS / TILE + 4u;
var<workgroup> stripe_bits: array<u32, TILE * STRIPE_LINE>;

// From the bits of each thread's stripe, those of its tile. The whole workgroup must call it.
fn stripes_to_tiles(keep: u32) -> u32 {
  stripe_bits[thread % TILE * STRIPE_LINE + thread / TILE] = keep;
  workgroupBarrier();
  var kept = 0u;
  for (var j = 0u; j < TILE; j++) {
    kept |= ((stripe_bits[j * STRIPE_LINE + thread % (THREADS / TILE)] >> (thread * TILE / THREADS)) & 1u) << j;
  }
  workgroupBarrier();
  return kept;
}

fn next_link__A(link: u32) -> u32 { return load32__A(link - 1u); }
fn load_latest__A(i: u32) -> u32 { return load32__A(i); }
fn compare_and_swap__A(i: u32, old: u32, x: u32) -> u32 { return swap32__A(i, old, x); }

// Nothing can stop a dispatch, and a long one would have the system reset the GPU. So a thread has only so many turns
// for the loops whose length the data decides, and then DuckDB answers.
var<private> turns_taken: u32;

fn may_go_on() -> bool {
  turns_taken++;
  return turns_taken <= a.turns;
}

// Mesa's software adapter silently ends every loop once a thread has made 65,535 turns in all.
@if(cuts_loops_short) fn were_loops_whole() -> bool {
  var turns = 0u;
  while (turns < 2u + a.zero) { turns = turns * 2u + 1u; }
  return turns_taken <= a.turns && turns == 3u;
}
fn were_loops_whole() -> bool { return turns_taken <= a.turns; }

var<private> grid_thread: u32;
var<private> grid_threads: u32;
