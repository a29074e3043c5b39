// Deals the rows that a warp still wants among its lanes, in turn. Neighbouring lanes then touch neighbouring memory, and
// no lane waits while another works through a fuller tile.

// Positions in an output, `step` apart.
struct Positions {
  u64 next;
  u32 step;
  INLINE u64 operator++(int) { return (next += step) - step; }
};

struct WarpRows {
  static constexpr u64 EACH_BYTE = 0x0101010101010101ull, ASCENDING = 0x0706050403020100ull;
  u32 start;    // Of the first lane's tile.
  u64 offsets;  // From there, a byte for each of this lane's rows.
  bool are_dealt = false;

  INLINE WarpRows(u32 first) : start(first - lane() * TILE), offsets(ASCENDING + lane() * TILE * EACH_BYTE) {}
  INLINE u32 operator[](u32 j) const { return start + (u8)(offsets >> 8 * j); }

  // Every lane must call it.
  template <bool AGAIN> INLINE void deal(Keep& keep) {
    const u32 count = keep.count();
    are_dealt = __ballot_sync(ALL_LANES, count > 1);
    if (!are_dealt) return;
    end_if(__ballot_sync(ALL_LANES, true) != ALL_LANES);  // An interrupt has ended a lane, which would deal garbage.
    const u32 through = warp_sum_through(count), total = __shfl_sync(ALL_LANES, through, WARP - 1);
    if (total == WARP * TILE) {
      if (!AGAIN) offsets = ASCENDING * WARP + lane() * EACH_BYTE;
      return;
    }
    const u32 hand = (through - count) << TILE | keep.kept;
    u64 dealt = 0;
    NO_UNROLL for (u32 round = 0; round * WARP < total; round++) {
      const u32 wanted = lesser(round * WARP + lane(), total - 1);
      u32 owner = 0;
      UNROLL for (u32 d = WARP / 2; d; d /= 2) owner += __shfl_sync(ALL_LANES, through, owner + d - 1) <= wanted ? d : 0;
      const u32 theirs = __shfl_sync(ALL_LANES, hand, owner), j = set_bit_number(theirs, wanted - (theirs >> TILE));
      dealt |= (u64)(u8)(AGAIN ? __shfl_sync(ALL_LANES, offsets, owner) >> 8 * j : owner * TILE + j) << 8 * round;
    }
    offsets = dealt, keep = Keep((total + WARP - 1 - lane()) / WARP);
  }

  // For rows that are as they were dealt. `own` is the first of the positions that this lane has reserved.
  INLINE Positions in_turn(u64 own) const { return {are_dealt ? __shfl_sync(ALL_LANES, own, 0) + lane() : own, WARP}; }

  // Where the set bit lies that has `n` others below it, among the lowest eight.
  static INLINE u32 set_bit_number(u32 bits, u32 n) {
    u32 at = 0;
    UNROLL for (u32 half = TILE / 2; half; half /= 2) {
      const u32 below = __popc(bits >> at & ((1u << half) - 1));
      if (n >= below) n -= below, at += half;
    }
    return at;
  }
};
