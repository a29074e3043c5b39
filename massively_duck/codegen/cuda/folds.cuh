// Prefix scans and segment trees over arrays of states. Every merge commutes, and the state of no rows is all zeros.

template <class T, u32 N> struct Fields {
  typedef T Field;
  static constexpr u32 FIELDS = N;
  T field[N];
};

template <class T> struct Sum : Fields<T, 1> {
  INLINE void merge(const Sum& other) { this->field[0] += other.field[0]; }
};

template <class T> struct Greatest : Fields<T, 1> {
  INLINE void merge(const Greatest& other) { this->field[0] = greater(this->field[0], other.field[0]); }
};

// The count, each variable's mean, and the sums of products of deviations (xx, or xx, xy and yy), by Chan's update.
template <u32 VARIABLES> struct Moments : Fields<f64, 3 * VARIABLES> {
  INLINE void merge(const Moments& other) {
    f64* own = this->field;
    if (other.field[0] == 0) return;
    if (own[0] == 0) { *this = other; return; }
    const f64 share = other.field[0] / (own[0] + other.field[0]), weight = own[0] * share;
    f64 gap[VARIABLES];
    own[0] += other.field[0];
    UNROLL for (u32 v = 0; v < VARIABLES; v++) gap[v] = other.field[1 + v] - own[1 + v], own[1 + v] += gap[v] * share;
    UNROLL for (u32 p = 0; p < 2 * VARIABLES - 1; p++) {
      own[1 + VARIABLES + p] += other.field[1 + VARIABLES + p] + gap[p / 2] * gap[(p + 1) / 2] * weight;
    }
  }
};

INLINE u32 from_lane(u32 x, u32 source) { return __shfl_sync(ALL_LANES, x, source); }
INLINE u64 from_lane(u64 x, u32 source) { return __shfl_sync(ALL_LANES, x, source); }
INLINE f64 from_lane(f64 x, u32 source) { return word_float(from_lane(float_word(x), source)); }
INLINE u128 from_lane(u128 x, u32 source) { return (u128)from_lane((u64)(x >> 64), source) << 64 | from_lane((u64)x, source); }

// The merge of a stretch of rows from its last head on. A head is a row at which a scan starts afresh.
template <class State> struct Stretch {
  State state;
  u32 has_head;

  INLINE void extend(const Stretch& later) {
    if (later.has_head) *this = later;
    else state.merge(later.state);
  }
  INLINE Stretch of_lane(u32 source) const {
    Stretch found;
    UNROLL for (u32 f = 0; f < State::FIELDS; f++) found.state.field[f] = from_lane(state.field[f], source);
    found.has_head = from_lane(has_head, source);
    return found;
  }
};

// A lane's consecutive items, which are copied in wide loads. Arrays are padded to a whole warp's.
constexpr u32 ITEMS = 8;
template <class T> struct alignas(sizeof(T) * ITEMS > 16 ? 16 : sizeof(T) * ITEMS) Items { T item[ITEMS]; };
template <class T> INLINE Items<T>& items_at(T* array, u32 first) { return *(Items<T>*)(array + first); }

// States that are replaced by their scan. Whatever lies past the last row reaches no row's result.
template <class S> struct InPlace {
  typedef S State;
  State* states;
  u8* heads;

  INLINE void read(u32 first, Items<State>& own, Items<u8>& is_head) const {
    own = items_at(states, first), is_head = heads ? items_at(heads, first) : Items<u8>{};
  }
  INLINE void write(u32 first, const Items<State>& scanned) const { items_at(states, first) = scanned; }
};

// Flags that are counted, and whose positions are listed. The position after the last row counts as flagged.
struct Flagged {
  typedef Sum<u32> State;
  u8* flags;
  State* counts;
  u32* positions;
  u32 rows;

  INLINE bool has(const Items<u8>& own, u32 first, u32 j) const { return first + j < rows ? own.item[j] : first + j == rows; }
  INLINE void read(u32 first, Items<State>& own, Items<u8>& is_head) const {
    const Items<u8> flagged = items_at(flags, first);
    UNROLL for (u32 j = 0; j < ITEMS; j++) own.item[j].field[0] = has(flagged, first, j);
    is_head = Items<u8>{};
  }
  INLINE void write(u32 first, const Items<State>& scanned) const {
    const Items<u8> flagged = items_at(flags, first);
    items_at(counts, first) = scanned;
    if (!positions) return;
    UNROLL for (u32 j = 0; j < ITEMS; j++) if (has(flagged, first, j)) positions[scanned.item[j].field[0] - 1] = first + j;
  }
};

// One warp's scan of some rows, after those that `carry` holds. Returns the carry for the next row.
template <bool WRITES, class Rows, class State = typename Rows::State>
INLINE Stretch<State> scan_span(const Rows& rows, u64 begin, u64 end, Stretch<State> carry, Watch& watch) {
  for (u64 at = begin; at < end; at += WARP * ITEMS, watch.count(ITEMS)) {
    const u32 first = at + lane() * ITEMS;
    Items<State> own;
    Items<u8> is_head;
    rows.read(first, own, is_head);
    Stretch<State> before = carry;
    if (WARP > 1 || !WRITES) {
      Stretch<State> through = {};
      UNROLL for (u32 j = 0; j < ITEMS; j++) through.extend({own.item[j], is_head.item[j]});
      UNROLL for (u32 d = 1; d < WARP; d *= 2) {
        Stretch<State> earlier = through.of_lane((lane() - d) % WARP);
        if (lane() >= d) earlier.extend(through), through = earlier;
      }
      const Stretch<State> earlier = through.of_lane((lane() - 1) % WARP);
      if (lane()) before.extend(earlier);
      carry.extend(through.of_lane(WARP - 1));
    }
    if (WRITES) {
      UNROLL for (u32 j = 0; j < ITEMS; j++) before.extend({own.item[j], is_head.item[j]}), own.item[j] = before.state;
      rows.write(first, own);
      if (WARP == 1) carry = before;
    }
  }
  return carry;
}

enum Job { REDUCE_SPANS, SCAN_TOTALS, SCAN_SPANS, BUILD_LEVEL, FOLD_RANGES };

// The rows are cut into `spans`, a warp to each, and the three jobs are three launches. So no block waits for another,
// and the order of the merges does not depend on the grid.
template <class Rows, class State = typename Rows::State>
INLINE void scan_job(u32 job, const Rows& rows, u32 count, u32 spans, State* totals, u8* total_heads, Stop stop) {
  Watch watch(stop);
  const u32 warp = (blockIdx.x * THREADS + threadIdx.x) / WARP, warps = gridDim.x * THREADS / WARP;
  if (job == SCAN_TOTALS) {
    if (!warp) scan_span<true>(InPlace<State>{totals, total_heads}, 0, spans, Stretch<State>{}, watch);
    return;
  }
  const u64 length = (count / spans / ROW_PADDING + 1) * (u64)ROW_PADDING;
  for (u32 span = warp; span < spans; span += warps) {
    const u64 begin = span * length, end = lesser<u64>(begin + length, count);
    Stretch<State> carry = {};
    if (job == SCAN_SPANS) {
      if (span) carry.state = totals[span - 1];
      scan_span<true>(rows, begin, end, carry, watch);
    } else {
      carry = scan_span<false>(rows, begin, end, carry, watch);
      if (!lane()) totals[span] = carry.state, total_heads[span] = carry.has_head != 0;
    }
  }
}

template <class Body> INLINE void each_index(u32 count, Stop stop, Body body) {
  Watch watch(stop);
#ifdef ONE_THREAD_BLOCKS
  const u64 begin = (u64)count * blockIdx.x / gridDim.x, end = (u64)count * (blockIdx.x + 1) / gridDim.x, stride = 1;
#else
  const u64 begin = blockIdx.x * THREADS + threadIdx.x, end = count, stride = gridDim.x * THREADS;
#endif
  for (u64 index = begin; index < end; index += stride, watch.count(1)) body((u32)index);
}

// A node merges FANOUT of the level below. The levels lie one after another, the first with room for `room` leaves.
constexpr u32 FANOUT = 8;

template <class State> INLINE void build_level(State* nodes, u32 room, u32 count, u32 level, Stop stop) {
  for (; level > 1; level--) nodes += room, room /= FANOUT, count /= FANOUT;
  each_index(count / FANOUT, stop, [&](u32 parent) ALWAYS_INLINE {
    State total = {};
    UNROLL for (u32 j = 0; j < FANOUT; j++) total.merge(nodes[parent * FANOUT + j]);
    nodes[(u64)room + parent] = total;
  });
}

template <class State> INLINE State fold_range(const State* nodes, u32 room, u32 levels, u32 begin, u32 end) {
  State total = {};
  for (; levels && end - begin > 2 * FANOUT; levels--, nodes += room, room /= FANOUT, begin /= FANOUT, end /= FANOUT) {
    NO_UNROLL while (begin % FANOUT) total.merge(nodes[begin++]);
    NO_UNROLL while (end % FANOUT) total.merge(nodes[--end]);
  }
  NO_UNROLL while (begin < end) total.merge(nodes[begin++]);
  return total;
}

template <class Args> INLINE u32 rows_of(const Args& a) { return a.counted ? lesser(*a.counted, a.room) : a.room; }

template <class Args> INLINE void scan_flags(const Args& a, Stop stop) {
  typedef Flagged::State State;
  const Flagged rows = {a.flags, (State*)a.counts, a.positions, rows_of(a)};
  scan_job(a.job, rows, rows.rows + 1, a.spans, (State*)a.totals, a.total_heads, stop);
}

template <class State, class Args> INLINE void fold(const Args& a, Stop stop) {
  State* states = (State*)a.states;
  if (a.job == BUILD_LEVEL) {
    build_level(states, a.room, rows_of(a), a.level, stop);
  } else if (a.job == FOLD_RANGES) {
    each_index(rows_of(a), stop, [&](u32 row) ALWAYS_INLINE {
      ((State*)a.results)[row] = fold_range(states, a.room, a.level, a.begins[row], a.ends[row]);
    });
  } else {
    scan_job(a.job, InPlace<State>{states, a.heads}, rows_of(a), a.spans, (State*)a.totals, a.total_heads, stop);
  }
}
