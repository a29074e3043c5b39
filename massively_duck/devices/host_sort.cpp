// The passes of a stable radix sort that gives each key's old position. Each block takes its own stretch of the rows.

typedef unsigned long long u64;

enum SortJob { SURVEY, SET_ASIDE, COUNT_DIGITS, SCATTER, FINISH };

// `table` has `digits` words for each block.
struct SortArgs { void *keys, *new_keys; u64 *order, *new_order, *table, rows, key_bytes, job, shift, digits; };

template <class Body> static inline __attribute__((always_inline)) void each_row(Block* block, u64 rows, Body body) {
  const u64 end = rows * (block->block.x + 1) / block->blocks.x;
  for (u64 row = rows * block->block.x / block->blocks.x; row < end; row++) {
    if (row % 65536 == 0) block->poll(block);
    body(row);
  }
}

template <class Key> struct Rows {
  Key* keys;
  u64* order;
  Rows from(u64 row) const { return {keys + row, order + row}; }
};

// Quick where no row is far from its place. The two may be the same rows.
template <class Key> static void insertion_sort(Rows<Key> rows, Rows<Key> sorted, u64 count) {
  for (u64 row = 0; row < count; row++) {
    const Key key = rows.keys[row];
    u64 position = rows.order[row], to = row;
    for (; to && sorted.keys[to - 1] > key; to--)
      sorted.keys[to] = sorted.keys[to - 1], sorted.order[to] = sorted.order[to - 1];
    sorted.keys[to] = key, sorted.order[to] = position;
  }
}

// Most significant digit first, with about as many digits as rows. The result is in `sorted`, which is one of the two.
template <class Key> static void sort_run(Rows<Key> rows, Rows<Key> spare, Rows<Key> sorted, u64 count, Block* block) {
  constexpr u64 FEW = 16, MOST_DIGITS = 2048, POLL_FROM = 65536;
  if (count <= FEW) return insertion_sort(rows, sorted, count);
  if (count >= POLL_FROM) block->poll(block);
  Key low = -1, high = 0;
  for (u64 row = 0; row < count; row++) {
    const Key key = rows.keys[row];
    low = key < low ? key : low, high = key > high ? key : high;
  }
  if (low == high) return insertion_sort(rows, sorted, count);
  const int spread = __builtin_clzll(2 * count < MOST_DIGITS ? 2 * count : MOST_DIGITS) + 1 - __builtin_clzll(high - low);
  const u64 shift = spread < 0 ? 0 : spread, digits = ((high - low) >> shift) + 1;
  unsigned* next = (unsigned*)__builtin_alloca(4 * digits);
  __builtin_memset(next, 0, 4 * digits);
  for (u64 row = 0; row < count; row++) next[(rows.keys[row] - low) >> shift]++;
  for (unsigned digit = 0, start = 0; digit < digits; digit++) start += next[digit], next[digit] = start - next[digit];
  for (u64 row = 0; row < count; row++) {
    const u64 to = next[(rows.keys[row] - low) >> shift]++;
    spare.keys[to] = rows.keys[row], spare.order[to] = rows.order[row];
  }
  // Neighbouring digits that have few rows share one insertion sort.
  u64 done = 0;
  for (u64 digit = 0, start = 0; digit < digits; start = next[digit++]) {
    if (next[digit] - start <= FEW) continue;
    insertion_sort(spare.from(done), sorted.from(done), start - done);
    sort_run(spare.from(start), rows.from(start), sorted.from(start), next[digit] - start, block);
    done = next[digit];
  }
  insertion_sort(spare.from(done), sorted.from(done), count - done);
}

template <class Key> static void sort_pass(const SortArgs a, Block* block) {
  const Key* keys = (const Key*)a.keys;
  u64* own = a.table + block->block.x * a.digits;
  if (a.job == SURVEY) {
    // Of the keys below the greatest: the bits that are ever set, those that are ever clear, and their number.
    u64 set = 0, clear = 0, lesser = 0, descents = 0;
    each_row(block, a.rows, [&](u64 row) {
      const Key key = keys[row];
      const u64 is_lesser = key != (Key)-1;
      a.order[row] = row, descents += row && keys[row - 1] > key;
      set |= key & -is_lesser, clear |= (Key)~key, lesser += is_lesser;
    });
    own[0] = set, own[1] = clear, own[2] = lesser, own[3] = descents;
  } else if (a.job == SET_ASIDE) {
    // A row with the greatest key gets its final place, and any other goes to the new arrays. No branch tells which.
    Key unused;
    u64 next[] = {own[0], own[1]};
    Key* const key_arrays[] = {&unused, (Key*)a.new_keys};
    u64* const orders[] = {a.order, a.new_order};
    each_row(block, a.rows, [&](u64 row) {
      const u64 is_lesser = keys[row] != (Key)-1, to = next[0] ^ ((next[0] ^ next[1]) & -is_lesser);
      key_arrays[is_lesser][to & -is_lesser] = keys[row], orders[is_lesser][to] = row;
      next[0] += 1 - is_lesser, next[1] += is_lesser;
    });
  } else if (a.job == COUNT_DIGITS) {
    each_row(block, a.rows, [&](u64 row) { own[keys[row] >> a.shift & (a.digits - 1)]++; });
  } else if (a.job == FINISH) {
    // The rows are in the order of their bits from `shift` up. A block sorts the runs from `own[0]` to `own[1]`.
    const Rows<Key> rows = {(Key*)a.keys, a.order}, spare = {(Key*)a.new_keys, a.new_order};
    for (u64 start = own[0], end = start; start < own[1]; start = end) {
      while (end < own[1] && keys[end] >> a.shift == keys[start] >> a.shift) end++;
      if (start / 65536 != end / 65536) block->poll(block);
      if (end - start > 1) sort_run(rows.from(start), spare.from(start), rows.from(start), end - start, block);
    }
  } else {
    each_row(block, a.rows, [&](u64 row) {
      const u64 to = own[keys[row] >> a.shift & (a.digits - 1)]++;
      ((Key*)a.new_keys)[to] = keys[row], a.new_order[to] = a.order[row];
    });
  }
}

extern "C" void sort_with_order(const SortArgs* a, Block* block) {
  a->key_bytes == 4 ? sort_pass<unsigned>(*a, block) : sort_pass<u64>(*a, block);
}
