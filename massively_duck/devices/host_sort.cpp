// The passes of a stable radix sort that gives each key's old position. Each block takes its own stretch of the rows.

typedef unsigned long long u64;

enum SortJob { SURVEY, SET_ASIDE, COUNT_DIGITS, SCATTER };

// `table` has `digits` words for each block.
struct SortArgs { void *keys, *new_keys; u64 *order, *new_order, *table, rows, key_bytes, job, shift, digits; };

template <class Body> static inline __attribute__((always_inline)) void each_row(Block* block, u64 rows, Body body) {
  const u64 end = rows * (block->block.x + 1) / block->blocks.x;
  for (u64 row = rows * block->block.x / block->blocks.x; row < end; row++) {
    if (row % 65536 == 0) block->poll(block);
    body(row);
  }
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
