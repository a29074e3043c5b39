// The passes of a stable radix sort that gives each key's old position. Each block takes its own stretch of the rows.

typedef unsigned long long u64;

enum SortJob { SURVEY, COUNT_DIGITS, SCATTER };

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
    u64 varying = 0, descents = 0;
    each_row(block, a.rows, [&](u64 row) {
      a.new_order[row] = row, varying |= keys[row] ^ keys[0], descents += row && keys[row - 1] > keys[row];
    });
    own[0] = varying, own[1] = descents;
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
