// Turns a result's column of 128-bit values into 64-bit integers or doubles, and looks for what no array can hold.

template <class Args> INLINE void convert_row(const Args& a, u64 row) {
  if (a.nulls && a.nulls[row]) a.faults[0] = 1;
  if (!a.values) return;
  const i128 value = a.values[row];
  if (a.integers) {
    if (value != (i64)value) a.faults[1] = 1;
    a.integers[row] = (i64)value;
  } else {
    const bool is_exact = value > -(i128)a.exact_below && value < (i128)a.exact_below;
    a.doubles[row] = is_exact ? (f64)(i64)value / a.scale : nearest_float<f64>(value, a.unit);
  }
}

template <class Args> INLINE void convert_rows(const Args& a) {
  // A warp's lanes take neighbouring rows, and a core a stretch of its own.
  constexpr u64 RUN = WARP > 1 ? 1 : 4096;
  for (u64 first = (blockIdx.x * (u64)THREADS + threadIdx.x) * RUN; first < a.rows; first += RUN * gridDim.x * THREADS) {
    for (u64 row = first; row < first + RUN && row < a.rows; row++) convert_row(a, row);
  }
}
