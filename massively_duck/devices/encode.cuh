// The work of a load that touches every value. Widths and the job are arguments, so it is compiled once.

enum Job : u32 { GATHER, SURVEY, NARROW, INTERN };

// One of Arrow's arrays, and where its rows and bytes go. A string's `values` are its offsets.
struct Piece {
  u64 first_row, rows, first_char;
  const u8 *validity, *values, *chars;
};

// So many blocks share a piece.
constexpr u32 PIECE_BLOCKS = 16;

// Joins the pieces into `values`, or into `offsets` and `chars`, and gives each row a NULL flag.
template <class Args> INLINE void gather(const Args& a) {
  for (u32 task = blockIdx.x; task < a.piece_count * PIECE_BLOCKS; task += gridDim.x) {
    const Piece piece = ((const Piece*)a.pieces)[task / PIECE_BLOCKS];
    const u32* offsets = (const u32*)piece.values;
    const u64 first = task % PIECE_BLOCKS * THREADS + threadIdx.x;
    for (u64 row = first; row < piece.rows; row += PIECE_BLOCKS * THREADS) {
      const u64 to = piece.first_row + row;
      if (a.nulls) a.nulls[to] = piece.validity && !(piece.validity[row / 8] >> row % 8 & 1);
      if (a.offsets) a.offsets[to + 1] = piece.first_char + offsets[row + 1] - offsets[0];
      else write_code(a.values, a.width, to, read_code(piece.values, a.width, row));
    }
    if (!a.offsets) continue;
    if (task == 0 && threadIdx.x == 0) a.offsets[0] = 0;
    const u64 length = offsets[piece.rows] - offsets[0];
    for (u64 at = first; at < length; at += PIECE_BLOCKS * THREADS) a.chars[piece.first_char + at] = piece.chars[at];
  }
}

template <class Args> INLINE bool is_valid(const Args& a, u64 row) { return !a.nulls || !a.nulls[row]; }

// Negative, zero or positive, as one row's string comes before another's, equals it or comes after it.
template <class Args> INLINE int compare_rows(const Args& a, u64 row, u64 other) {
  const u8 *left = a.chars + a.offsets[row], *right = a.chars + a.offsets[other];
  const u32 left_length = a.offsets[row + 1] - a.offsets[row], right_length = a.offsets[other + 1] - a.offsets[other];
  for (u32 at = 0; at < left_length && at < right_length; at++)
    if (left[at] != right[at]) return left[at] - right[at];
  return (left_length > right_length) - (left_length < right_length);
}

// A row's value plus `bias`, which is 2^63 for signed values, so that keys compare as unsigned numbers.
template <class Args> INLINE u64 key_of(const Args& a, u64 row) {
  const u64 bits = read_code(a.values, a.width, row), sign = a.bias ? 1ull << (8 * a.width - 1) : 0;
  return (bits ^ sign) - sign + a.bias;
}

INLINE u64 common_divisor(u64 x, u64 y) {
  while (y) {
    const u64 rest = x % y;
    x = y, y = rest;
  }
  return x;
}

// Of some keys. `step` divides all their differences, and the halves of a zone's keys sum without a carry.
struct Summary {
  u64 valid, low, high, lower_sum, upper_sum, step, descents, repeats;

  INLINE void merge(const Summary& other) {
    if (!other.valid) return;
    if (!valid) low = other.low, high = other.high;
    if (step != 1) {
      step = common_divisor(other.low < low ? low - other.low : other.low - low, step);
      if (other.step) step = common_divisor(other.step, step);
    }
    if (other.low < low) low = other.low;
    if (other.high > high) high = other.high;
    valid += other.valid, lower_sum += other.lower_sum, upper_sum += other.upper_sum;
    descents += other.descents, repeats += other.repeats;
  }
};

// Summarises each zone, a block at a time. `zone_skip` rows of the first zone lie before these rows.
// Of text it finds only the count and the order.
template <class Args> INLINE void survey(const Args& a) {
  Summary* shared = (Summary*)shared_memory();
  for (u64 zone = blockIdx.x; zone * a.zone_rows < a.zone_skip + a.rows; zone += gridDim.x) {
    const u64 start = zone ? zone * a.zone_rows - a.zone_skip : 0, edge = (zone + 1) * a.zone_rows - a.zone_skip;
    const u64 end = edge < a.rows ? edge : a.rows;
    Summary mine = {};
    for (u64 row = start + threadIdx.x; row < end; row += THREADS) {
      if (!is_valid(a, row)) continue;
      if (a.offsets) {
        const int order = row && !mine.descents ? compare_rows(a, row, row - 1) : 1;
        mine.valid++, mine.descents += order < 0, mine.repeats += order == 0;
      } else {
        const u64 key = key_of(a, row), before = key_of(a, row ? row - 1 : 0);
        mine.merge({1, key, key, key & 0xffffffff, key >> 32, 0, key < before, row && key == before});
      }
    }
    shared[threadIdx.x] = mine;
    for (u32 half = THREADS / 2; half; half /= 2) {
      __syncthreads();
      if (threadIdx.x < half) shared[threadIdx.x].merge(shared[threadIdx.x + half]);
    }
    if (threadIdx.x == 0) ((Summary*)a.summaries)[zone] = shared[0];
    __syncthreads();
  }
}

// A row's code is `(key - low) / step`, or after `intern` its string's entry in `table`.
template <class Args> INLINE void narrow(const Args& a, u64 row) {
  const bool valid = is_valid(a, row);
  u64 code = valid ? key_of(a, row) - a.low : 0;
  if (a.step > 1) code /= a.step;
  if (valid && a.table) code = a.table[a.places[code]];
  write_code(a.target, a.target_width, row, code);
}

// Gives each distinct string a slot, and writes that to `values` for all the rows that hold the string.
// A slot is 0, or the first such row plus 1. Its string is copied to `heap` and `ends`, at the slot's `places`.
// `found` counts those strings in its upper half and their bytes in the lower. False once they are too many.
template <class Args> INLINE bool intern(const Args& a, u32 row) {
  if (!is_valid(a, row)) return true;
  const u8* text = a.chars + a.offsets[row];
  const u32 length = a.offsets[row + 1] - a.offsets[row];
  u64 hash = length;
  for (u32 at = 0; at < length; at++) hash = (hash ^ hash >> 29 ^ text[at]) * 0x9e3779b97f4a7c15ull;
  for (u32 slot = hash >> 32 & a.slot_mask;; slot = (slot + 1) & a.slot_mask) {
    u32 held = __ldcg(a.slots + slot);
    if (!held) held = atomicCAS(a.slots + slot, 0u, row + 1);
    if (!held) {
      const u64 before = atomicAdd(a.found, 1ull << 32 | length);
      const u32 place = before >> 32, start = before;
      // Each thread takes at most one slot past the limit, so the table never fills.
      if (place >= a.most_found || start + length > a.heap_bytes) return false;
      a.places[slot] = place, a.ends[place + 1] = start + length;
      for (u32 at = 0; at < length; at++) a.heap[start + at] = text[at];
    } else if (a.offsets[held] - a.offsets[held - 1] != length || compare_rows(a, row, held - 1)) {
      continue;
    }
    ((u32*)a.values)[row] = slot;
    return true;
  }
}

template <class Args> INLINE void encode_rows(const Args& a) {
  if (a.job == GATHER) return gather(a);
  if (a.job == SURVEY) return survey(a);
  for (u64 row = blockIdx.x * (u64)THREADS + threadIdx.x; row < a.rows; row += gridDim.x * (u64)THREADS) {
    if (a.job == NARROW) narrow(a, row);
    else if (!intern(a, row)) return;
  }
}
