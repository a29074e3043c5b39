// Comparisons and conversions that follow DuckDB's rules.

// NaN equals itself and is the greatest value.
template <class F> INLINE bool float_equal(F x, F y) { return (x == y) | ((x != x) & (y != y)); }
template <class F> INLINE bool float_less(F x, F y) { return (x < y) | ((x == x) & (y != y)); }
INLINE bool is_finite(f64 x) { return x - x == 0; }

INLINE u64 float_word(f64 x) { return __double_as_longlong(x); }
INLINE f64 word_float(u64 word) { return __longlong_as_double(word); }

// Unsigned codes in the order of the values, from 0 for -infinity to one past +infinity for NaN.
INLINE u64 float_code(f64 x) {
  u64 bits = x != x ? 0x7FF0000000000001ull : __double_as_longlong(x);
  return (bits >> 63 ? ~bits : bits | 1ull << 63) - 0x000FFFFFFFFFFFFFull;
}
INLINE u32 float_code(f32 x) {
  u32 bits = x != x ? 0x7F800001u : __float_as_uint(x);
  return (bits >> 31 ? ~bits : bits | 1u << 31) - 0x007FFFFFu;
}
INLINE f64 float_of_code(u64 code) {
  code += 0x000FFFFFFFFFFFFFull;
  return __longlong_as_double(code == 0xFFF0000000000001ull ? 0x7FF8000000000000ull : code >> 63 ? code ^ 1ull << 63 : ~code);
}
INLINE f32 float_of_code(u32 code) {
  code += 0x007FFFFFu;
  return __uint_as_float(code == 0xFF800001u ? 0x7FC00000u : code >> 31 ? code ^ 1u << 31 : ~code);
}

INLINE i32 leading_zeros(u128 x) { return x >> 64 ? __clzll((i64)(x >> 64)) : 64 + __clzll((i64)x); }

// The float nearest to `x / unit`. The quotient is taken to 62 bits, the last of which says whether any was dropped.
template <class F> INLINE F nearest_float(i128 x, u128 unit) {
  const u128 size = x < 0 ? -(u128)x : x, whole = size / unit;
  u128 rest = size - whole * unit;
  i32 exponent = greater(66 - leading_zeros(whole), 0);
  u64 bits = whole >> exponent;
  const bool dropped = (u128)bits << exponent != whole;
  NO_UNROLL while (rest && !(bits >> 61)) {
    const i32 shift = lesser(__clzll((i64)bits) - 2, leading_zeros(rest));
    const u128 more = (rest << shift) / unit;
    bits = bits << shift | (u64)more, rest = (rest << shift) - more * unit, exponent -= shift;
  }
  const F nearest = (F)(i64)(bits | (dropped || rest)) * word_float((u64)(1023 + exponent) << 52);
  return x < 0 ? -nearest : nearest;
}

// Rounds half away from zero to a multiple of 1 / `unit`. The product's own rounding error settles what looks like a tie.
INLINE f64 round_to_fraction(f64 x, f64 unit) {
  const f64 scaled = x * unit, whole = round(scaled);
  const bool short_of_half = (fabs(whole - scaled) == 0.5) & (fma(x, unit, -scaled) * scaled < 0);
  return (short_of_half ? trunc(scaled) : whole) / unit;
}

// A square root or a small whole power that needs no rounding, on which every library's `pow` should agree; otherwise NaN.
INLINE f64 exact_power(f64 x, f64 y) {
  const f64 nan = word_float(0x7FF8000000000000ull);
  if (x == 1) return 1;
  if (y == 0.5 && x > 1e-280) return fma(sqrt(x), sqrt(x), -x) == 0 ? sqrt(x) : nan;
  if (!(fabs(y) <= 64) || y != rint(y)) return nan;
  f64 power = 1;
  NO_UNROLL for (i32 left = (i32)fabs(y); left; left--) {
    const f64 next = power * x;
    if (fma(power, x, -next) != 0 || fabs(next) < 1e-280) return nan;
    power = next;
  }
  return y >= 0 ? power : fma(1 / power, power, -1.0) == 0 ? 1 / power : nan;
}

INLINE f64 to_double(i128 x) { return x == (i64)x ? (f64)(i64)x : nearest_float<f64>(x, 1); }
INLINE f64 to_double(i64 x) { return x; }
INLINE f64 to_double(i32 x) { return x; }

// Toward zero, for a value that fits.
INLINE i128 whole_part(f64 x) {
  const f64 word = 18446744073709551616.0, high = floor(fabs(x) / word);
  const u128 size = (u128)(u64)high << 64 | (u64)(fabs(x) - high * word);
  return x < 0 ? -size : size;
}

// `sum / (rows * scale)`, rounded first to a `long double` with `extra` bits more than a double has, as in DuckDB.
INLINE f64 mean_of(u32 extra, i128 sum, f64 rows, f64 scale) {
  const f64 upper = to_double(sum), divisor = rows * scale, quotient = upper / divisor;
  if (!extra) return quotient;
  const f64 lower = fabs(upper) < 9e15 ? 0 : to_double(sum - whole_part(upper));
  const f64 rest = (fma(-quotient, divisor, upper) + lower - quotient * fma(rows, scale, -divisor)) / divisor;
  // Adding this and taking it away rounds `rest` to the long double's last bit.
  const f64 rounder = word_float(float_word(quotient + rest) >> 52 << 52) * (1.5 / (1ull << extra));
  return quotient + (rest + rounder - rounder);
}

template <class T> INLINE T floor_divide(T x, T positive) { return x / positive - (x % positive < 0); }

// Rounds half away from zero. `unit` is a power of ten above 1.
template <class T> INLINE T round_divide(T x, T unit) { return (x / (unit / 2) + (x < 0 ? -1 : 1)) / 2; }

// Intervals compare as microseconds, with 30 days to the month.
INLINE i128 interval_micros(i128 x) {
  return ((i128)(i32)x * 30 + (i32)(x >> 32)) * 86400000000ll + (i64)(x >> 64) / 1000;
}

// Whole days and the rest, both with the sign of `micros`.
INLINE i128 elapsed_interval(i64 micros) {
  return (u128)(u64)(micros % 86400000000ll * 1000) << 64 | (u64)(u32)(micros / 86400000000ll) << 32;
}

// Here a year has 365.25 days, and each month left over has 30.
INLINE f64 interval_seconds(i128 x) {
  const i64 years = (i32)x / 12, days = (i64)(i32)(x >> 32) + (i32)x % 12 * 30;
  return (f64)(years * 31557600 + days * 86400) + (f64)((i64)(x >> 64) / 1000) / 1e6;
}

// The equal interval with under 30 days and under a day's time, neither negative. Its months may not fit: `whole`.
INLINE i128 normalized_interval(i128 x, bool& whole) {
  const i128 micros = interval_micros(x), days = floor_divide<i128>(micros, 86400000000ll);
  const i64 months = floor_divide<i64>(days, 30);
  whole = months == (i32)months;
  return (micros - days * 86400000000ll) * 1000 << 64 | (days - months * 30) << 32 | (u32)months;
}

INLINE i128 normalized_interval(i128 x) { bool whole; return normalized_interval(x, whole); }
INLINE bool can_be_normalized(i128 x) { bool whole; normalized_interval(x, whole); return whole; }
