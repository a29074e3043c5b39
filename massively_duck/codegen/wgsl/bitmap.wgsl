// Sets of small keys, and the chains that list a join key's rows. See bitmap.cuh.

fn has_bit__A(key: u64) -> bool { return ((load32__A(low32(key >> 5u)) >> (low32(key) & 31u)) & 1u) != 0u; }

fn claim_bit__A(key: u64) -> bool {
  if (has_bit__A(key)) { return false; }
  let bit = 1u << (low32(key) & 31u);
  return (atomic_or32__A(low32(key >> 5u), bit) & bit) == 0u;
}

var<private> pending_word__S: u32;
var<private> pending_bits__S: u32;

fn set_bit__S(key: u32) {
  if (key / 32u != pending_word__S) { finish__S(); }
  pending_word__S = key / 32u;
  pending_bits__S |= 1u << (key % 32u);
}

@if(bits) fn finish__S() {
  if (pending_bits__S != 0u) {
    if ((pending_bits__S & ~load32__A(pending_word__S)) != 0u) { atomic_or32__A(pending_word__S, pending_bits__S); }
  }
  pending_bits__S = 0u;
}

var<private> has_repeated__S: bool;

fn link_row__S(row: u32, next: u32) {
  store32__A(row, next);
  if (next != 0u) { has_repeated__S = true; }
}

fn push_row__K(head: u64, row: u32) { link_row__X(row, atomic_exchange32__Y(low32(head), row + 1u)); }

var<workgroup> any_repeated__S: array<atomic<u32>, 1>;

@if(chains) fn finish__S() {
  if (has_repeated__S) { atomicStore(&any_repeated__S[0], 1u); }
  workgroupBarrier();
  if (thread == 0u && atomicLoad(&any_repeated__S[0]) != 0u) { store32__B(0u, 1u); }
}
