// Comparisons and conversions that follow DuckDB's rules. See numbers.cuh.

fn float_equal_f64(x: u64, y: u64) -> bool { return equal_f64(x, y) | (is_nan(x) & is_nan(y)); }
fn float_equal_f32(x: u32, y: u32) -> bool { return equal_f32(x, y) | (is_nan32(x) & is_nan32(y)); }
fn float_less_f64(x: u64, y: u64) -> bool { return !is_nan(x) & (is_nan(y) | (place_f64(x) < place_f64(y))); }
fn float_less_f32(x: u32, y: u32) -> bool { return !is_nan32(x) & (is_nan32(y) | (place_f32(x) < place_f32(y))); }

fn float_word(x: u64) -> u64 { return x; }
fn word_float(word: u64) -> u64 { return word; }

fn f64_code(x: u64) -> u64 {
  let bits = select(x, INFINITE + 1lu, is_nan(x));
  return select(bits | SIGN, ~bits, bits >= SIGN) - FRACTION;
}
fn f32_code(x: u32) -> u32 {
  let bits = select(x, 0x7F800001u, is_nan32(x));
  return select(bits | 0x80000000u, ~bits, bits >= 0x80000000u) - 0x007FFFFFu;
}
fn f64_of_code(code: u64) -> u64 {
  let bits = code + FRACTION;
  return select(select(~bits, bits ^ SIGN, bits >= SIGN), NOT_A_NUMBER, bits == 0xFFF0000000000001lu);
}
fn f32_of_code(code: u32) -> u32 {
  let bits = code + 0x007FFFFFu;
  return select(select(~bits, bits ^ 0x80000000u, bits >= 0x80000000u), 0x7FC00000u, bits == 0xFF800001u);
}

// `size / unit`, to 62 bits or more. Both are below 2^127, or `size` is that.
fn scaled_ratio(size: Wide, unit: Wide) -> Scaled {
  if (is_zero(size)) { return Scaled(0lu, 0i); }
  let gap = i32(leading_zeros128(unit)) - i32(leading_zeros128(size));
  let by = shift_left_u128(unit, u32(max(gap, 0i)));
  var rest = shift_left_u128(size, u32(max(-gap, 0i)));
  var bits = 0lu;
  for (var turn = 0u; turn < 63u; turn++) {
    let fits = at_most_u128(by, rest);
    rest = shift_left_u128(select(rest, subtract_u128(rest, by), fits), 1u);
    bits = (bits << 1u) | u64(fits);
  }
  return Scaled(bits | u64(!is_zero(rest)), gap - 62i);
}
fn nearest_f64(x: Wide, unit: Wide) -> u64 { return packed_f64(is_negative(x), scaled_ratio(size_of(x), unit)); }
fn nearest_f32(x: Wide, unit: Wide) -> u32 { return packed_f32(is_negative(x), scaled_ratio(size_of(x), unit)); }

fn wide_to_double(x: Wide) -> u64 { return f64_of_i128(x); }
fn whole_part(x: u64) -> Wide { return i128_of_f64(x); }

fn round_to_fraction(x: u64, unit: u64) -> u64 {
  let scaled = multiply_f64(x, unit);
  var whole = round_f64(scaled);
  if (fabs_f64(subtract_f64(whole, scaled)) == HALF) {
    if (less_f64(multiply_f64(fma_f64(x, unit, negate_f64(scaled)), scaled), 0lu)) { whole = trunc_f64(scaled); }
  }
  return divide_f64(whole, unit);
}

fn mean_of(extra: u32, sum: Wide, rows: u64, scale: u64) -> u64 {
  let upper = f64_of_i128(sum);
  let divisor = multiply_f64(rows, scale);
  let quotient = divide_f64(upper, divisor);
  if (extra == 0u) { return quotient; }
  let lower = f64_of_i128(subtract_u128(sum, i128_of_f64(upper)));
  let missed = multiply_f64(quotient, fma_f64(rows, scale, negate_f64(divisor)));
  let rest = divide_f64(subtract_f64(add_f64(fma_f64(negate_f64(quotient), divisor, upper), lower), missed), divisor);
  let one_and_a_half = 0x3FF8000000000000lu;
  let rounder = multiply_f64(add_f64(quotient, rest) & ~FRACTION, one_and_a_half - (u64(extra) << 52u));
  return add_f64(quotient, subtract_f64(add_f64(rest, rounder), rounder));
}

const DAY_MICROS = 86400000000li;

fn months_of(x: Wide) -> i64 { return widened(i32(low32(x.x))); }
fn days_of(x: Wide) -> i64 { return widened(i32(high32(x.x))); }
fn micros_of(x: Wide) -> i64 { return divide_i64(i64(x.y), 1000li); }

fn interval_micros(x: Wide) -> Wide {
  return add_u128(multiply_u128(wide_of(months_of(x) * 30li + days_of(x)), wide_of(DAY_MICROS)), wide_of(micros_of(x)));
}

fn elapsed_interval(micros: i64) -> Wide {
  return Wide(u64(divide_i64(micros, DAY_MICROS)) << 32u, u64(remainder_i64(micros, DAY_MICROS) * 1000li));
}

fn interval_seconds(x: Wide) -> u64 {
  let days = days_of(x) + remainder_i64(months_of(x), 12li) * 30li;
  let whole = f64_of_i64(divide_i64(months_of(x), 12li) * 31557600li + days * 86400li);
  return add_f64(whole, divide_f64(f64_of_i64(micros_of(x)), f64_of_i64(1000000li)));
}

fn whole_days(x: Wide) -> i64 { return months_of(x) * 30li + days_of(x) + floor_divide_i64(micros_of(x), DAY_MICROS); }

fn normalized_interval(x: Wide) -> Wide {
  let micros = micros_of(x);
  let months = floor_divide_i64(whole_days(x), 30li);
  let time = micros - floor_divide_i64(micros, DAY_MICROS) * DAY_MICROS;
  return Wide(join32(vec2(low32(u64(months)), low32(u64(whole_days(x) - months * 30li)))), u64(time * 1000li));
}

fn can_be_normalized(x: Wide) -> bool {
  let months = floor_divide_i64(whole_days(x), 30li);
  return months == widened(i32(low32(u64(months))));
}
