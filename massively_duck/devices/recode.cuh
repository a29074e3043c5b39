// Rewrites codes from one width and origin to another. Widths are arguments, so it is compiled once.

INLINE u64 read_code(const u8* codes, u32 width, u64 row) {
  return width == 1 ? codes[row] : width == 2 ? ((u16*)codes)[row] : width == 4 ? ((u32*)codes)[row] : ((u64*)codes)[row];
}

INLINE void write_code(u8* codes, u32 width, u64 row, u64 code) {
  if (width == 1) codes[row] = code;
  else if (width == 2) ((u16*)codes)[row] = code;
  else if (width == 4) ((u32*)codes)[row] = code;
  else ((u64*)codes)[row] = code;
}

template <class Args> INLINE void recode_rows(const Args& a) {
  for (u64 row = blockIdx.x * (u64)THREADS + threadIdx.x; row < a.rows; row += gridDim.x * (u64)THREADS) {
    u64 code = read_code(a.source, a.source_width, row);
    if (a.table) code = a.table[code < a.table_rows ? code : a.table_rows - 1];
    write_code(a.target, a.target_width, row, a.nulls && a.nulls[row] ? 0 : code * a.multiply + a.add);
  }
}
