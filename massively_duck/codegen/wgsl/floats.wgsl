// IEEE 754 arithmetic, rounded to nearest, on a float's bits.
//
// Metal has no doubles, and WGSL lets any driver fuse and reorder floats, divide them inexactly, flush small ones to zero
// and assume that none is NaN. So all is done in integers, but for the sums and products of an adapter that has doubles.

const SIGN = 0x8000000000000000lu;
const INFINITE = 0x7FF0000000000000lu;
const NOT_A_NUMBER = 0x7FF8000000000000lu;
const FRACTION = 0x000FFFFFFFFFFFFFlu;
const ONE = 0x3FF0000000000000lu;

// The number `bits * 2^exponent`. Where bits have been dropped, at least 55 are left and the last is set.
struct Scaled { bits: u64, exponent: i32 }

fn fabs_f64(x: u64) -> u64 { return x & ~SIGN; }
fn negate_f64(x: u64) -> u64 { return x ^ SIGN; }
fn is_nan(x: u64) -> bool { return fabs_f64(x) > INFINITE; }
fn is_finite_f64(x: u64) -> bool { return (high32(x) & 0x7FF00000u) != 0x7FF00000u; }
fn is_ordinary(x: u64) -> bool { return is_finite_f64(x) & (fabs_f64(x) != 0lu); }
fn exponent_field(x: u64) -> i32 { return i32((high32(x) >> 20u) & 0x7FFu); }

fn unpacked(x: u64) -> Scaled {
  let field = exponent_field(x);
  return Scaled((x & FRACTION) | (u64(field != 0i) << 52u), max(field, 1i) - 1075i);
}

// With its leading bit at `place`.
fn normalised(x: Scaled, place: u32) -> Scaled {
  let shift = (leading_zeros64(x.bits) + place - 63u) & 63u;
  return Scaled(x.bits << shift, x.exponent - i32(shift));
}

fn shift_sticky(x: u64, by: i32) -> u64 {
  let n = u32(min(by, 63i));
  return (x >> n) | u64(((x >> n) << n) != x);
}
fn shift_sticky128(x: Wide, by: i32) -> Wide {
  let n = u32(min(by, 127i));
  let kept = shift_right_u128(x, n);
  return kept | Wide(u64(!equal_u128(shift_left_u128(kept, n), x)), 0lu);
}
fn scaled_wide(x: Wide, exponent: i32) -> Scaled {
  let extra = 64i - i32(leading_zeros64(x.y));
  return Scaled(shift_sticky128(x, extra).x, exponent + extra);
}

// The nearest float without its sign, in a format of so many bits of fraction and such a bias.
fn rounded(x: Scaled, fraction_bits: u32, bias: i32) -> u64 {
  let top = normalised(x, 63u);
  let field = min(top.exponent + 63i + bias, 2i * bias + 1i);
  let bits = select(shift_sticky(top.bits, max(1i - field, 0i)), 1lu << 63u, field > 2i * bias);
  let kept = bits >> (63u - fraction_bits);
  let rest = bits << (fraction_bits + 1u);
  let whole = (u64(u32(max(field, 1i) - 1i)) << fraction_bits) + kept + u64((rest | (kept & 1lu)) > SIGN);
  return select(whole, 0lu, x.bits == 0lu);
}
fn packed_f64(is_minus: bool, x: Scaled) -> u64 { return (u64(is_minus) << 63u) | rounded(x, 52u, 1023i); }
fn packed_f32(is_minus: bool, x: Scaled) -> u32 { return (u32(is_minus) << 31u) | low32(rounded(x, 23u, 127i)); }

// Opaque bits keep the driver from fusing these, and from taking an operand or a result to be finite.
fn double_of(x: u64) -> f64 { return bitcast<f64>(opaque(x)); }
@if(doubles) fn add_f64(x: u64, y: u64) -> u64 { return opaque(bitcast<u64>(double_of(x) + double_of(y))); }
@if(doubles) fn multiply_f64(x: u64, y: u64) -> u64 { return opaque(bitcast<u64>(double_of(x) * double_of(y))); }

fn add_f64(x: u64, y: u64) -> u64 {
  let is_x_larger = fabs_f64(x) >= fabs_f64(y);
  let larger = select(y, x, is_x_larger);
  if (!is_finite_f64(larger)) { return select(larger, NOT_A_NUMBER, (x ^ y) == SIGN); }
  let p = unpacked(larger);
  let q = unpacked(select(x, y, is_x_larger));
  let part = shift_sticky(q.bits << 10u, p.exponent - q.exponent);
  let total = (p.bits << 10u) + select(part, 0lu - part, (x ^ y) >= SIGN);
  return packed_f64(select(larger, x & y, total == 0lu) >= SIGN, Scaled(total, p.exponent - 10i));
}
fn subtract_f64(x: u64, y: u64) -> u64 { return add_f64(x, negate_f64(y)); }

fn multiply_f64(x: u64, y: u64) -> u64 {
  if (!(is_finite_f64(x) & is_finite_f64(y))) {
    let is_undefined = is_nan(x) | is_nan(y) | (fabs_f64(x) == 0lu) | (fabs_f64(y) == 0lu);
    return select(((x ^ y) & SIGN) | INFINITE, NOT_A_NUMBER, is_undefined);
  }
  let p = normalised(unpacked(x), 63u);
  let q = normalised(unpacked(y), 63u);
  let product = full_product(p.bits, q.bits);
  return packed_f64((x ^ y) >= SIGN, Scaled(product.y | u64(product.x != 0lu), p.exponent + q.exponent + 64i));
}

// Long division in three digits of 19 bits. Single precision guesses each, a little low, and the rest stays exact.
fn divide_f64(x: u64, y: u64) -> u64 {
  if (!(is_ordinary(x) & is_ordinary(y))) {
    let is_undefined = is_nan(x) | is_nan(y) | (fabs_f64(x) == fabs_f64(y));
    return select(((x ^ y) & SIGN) | select(0lu, INFINITE, fabs_f64(x) > fabs_f64(y)), NOT_A_NUMBER, is_undefined);
  }
  var p = unpacked(x);
  var q = unpacked(y);
  if ((p.bits & q.bits) <= FRACTION) {
    p = normalised(p, 52u);
    q = normalised(q, 52u);
  }
  let inverse = 524287.0f / f32(low32(q.bits >> 24u));
  var rest = p.bits;
  var quotient = 0lu;
  for (var turn = 0u; turn < 3u; turn++) {
    let digit = u64(u32(f32(low32(rest >> 24u)) * inverse));
    rest = (rest << 19u) - digit * q.bits;
    quotient = (quotient << 19u) + digit;
  }
  // The guesses leave less than sixteen divisors.
  for (var times = 8lu; times != 0lu; times >>= 1u) {
    if (rest >= times * q.bits) {
      rest -= times * q.bits;
      quotient += times;
    }
  }
  // A quotient in the normal range is never a tie, so one more bit rounds it.
  let extra = high32(quotient) >> 25u;
  let below_field = u32(p.exponent - q.exponent + 1021i) + extra;
  if (below_field < 2046u) {
    return ((x ^ y) & SIGN) | ((u64(below_field) << 52u) + (((quotient >> (3u + extra)) + 1lu) >> 1u));
  }
  return packed_f64((x ^ y) >= SIGN, Scaled(quotient | u64(rest != 0lu), p.exponent - q.exponent - 57i));
}

fn sqrt_f64(x: u64) -> u64 {
  if (!is_ordinary(x) | (x >= SIGN)) { return select(x, NOT_A_NUMBER, x > SIGN); }
  let p = normalised(unpacked(x), 52u);
  var left = p.bits << (10u + u32(p.exponent & 1i));
  var root = 0lu;
  var rest = 0lu;
  for (var turn = 0u; turn < 56u; turn++) {
    rest = (rest << 2u) | (left >> 62u);
    left <<= 2u;
    let fits = rest > (root << 2u);
    rest -= select(0lu, (root << 2u) | 1lu, fits);
    root = (root << 1u) | u64(fits);
  }
  return packed_f64(false, Scaled(root | u64(rest != 0lu), (p.exponent >> 1u) - 29i));
}

fn fma_f64(x: u64, y: u64, z: u64) -> u64 {
  if (!(is_ordinary(x) & is_ordinary(y))) { return add_f64(multiply_f64(x, y), z); }
  if (!is_finite_f64(z)) { return z; }
  let p = normalised(unpacked(x), 62u);
  let q = normalised(unpacked(y), 62u);
  let r = normalised(unpacked(z), 60u);
  let own = p.exponent + q.exponent;
  let other = select(r.exponent - 64i, own, r.bits == 0lu);
  let exponent = max(own, other);
  let product = negated_if((x ^ y) >= SIGN, shift_sticky128(full_product(p.bits, q.bits), exponent - own));
  let total = add_u128(product, negated_if(z >= SIGN, shift_sticky128(Wide(0lu, r.bits), exponent - other)));
  return packed_f64(is_negative(total), scaled_wide(size_of(total), exponent));
}

fn fmod_f64(x: u64, y: u64) -> u64 {
  if (!is_finite_f64(x) | is_nan(y) | (fabs_f64(y) == 0lu)) { return NOT_A_NUMBER; }
  if (fabs_f64(x) < fabs_f64(y)) { return x; }
  let p = unpacked(x);
  let q = unpacked(y);
  var rest = p.bits;
  var left = p.exponent - q.exponent;
  loop {
    let shift = min(left, 11i);
    rest = remainder_u64(rest << u32(shift), q.bits);
    left -= shift;
    if (left == 0i) { break; }
  }
  return packed_f64(x >= SIGN, Scaled(rest, q.exponent));
}

// The bits that lie after the point, of a number that is at least 1.
fn fraction_mask(x: u64) -> u64 { return FRACTION >> u32(clamp(exponent_field(x) - 1023i, 0i, 63i)); }
fn trunc_f64(x: u64) -> u64 { return x & select(~fraction_mask(x), SIGN, fabs_f64(x) < ONE); }
fn away_from_zero(x: u64) -> u64 {
  if (fabs_f64(x) < ONE) { return (x & SIGN) | select(ONE, 0lu, fabs_f64(x) == 0lu); }
  return (x + fraction_mask(x)) & ~fraction_mask(x);
}
fn floor_f64(x: u64) -> u64 { return select(trunc_f64(x), away_from_zero(x), x >= SIGN); }
fn ceil_f64(x: u64) -> u64 { return select(away_from_zero(x), trunc_f64(x), x >= SIGN); }

const HALF = 0x3FE0000000000000lu;

fn round_f64(x: u64) -> u64 {
  if (fabs_f64(x) < ONE) { return (x & SIGN) | select(ONE, 0lu, fabs_f64(x) < HALF); }
  return (x + ((fraction_mask(x) + 1lu) >> 1u)) & ~fraction_mask(x);
}
fn rint_f64(x: u64) -> u64 {
  if (fabs_f64(x) < ONE) { return (x & SIGN) | select(ONE, 0lu, fabs_f64(x) <= HALF); }
  let mask = fraction_mask(x);
  return (x + ((mask + u64((x & (mask + 1lu)) != 0lu)) >> 1u)) & ~mask;
}

// Integers that order as the floats do, where those are not NaN.
fn place_f64(x: u64) -> i64 { return select(i64(x), -i64(fabs_f64(x)), x >= SIGN); }
fn equal_f64(x: u64, y: u64) -> bool { return !is_nan(x) & (place_f64(x) == place_f64(y)); }
fn less_f64(x: u64, y: u64) -> bool { return !(is_nan(x) | is_nan(y)) & (place_f64(x) < place_f64(y)); }
fn at_most_f64(x: u64, y: u64) -> bool { return !(is_nan(x) | is_nan(y)) & (place_f64(x) <= place_f64(y)); }
fn greater_f64(x: u64, y: u64) -> u64 { return select(x, y, less_f64(x, y)); }

// Conversions. Those to integers go toward zero, for a value that fits.
fn size64(x: i64) -> u64 { return u64(select(x, -x, x < 0li)); }
fn f64_of_u64(x: u64) -> u64 { return packed_f64(false, Scaled(x, 0i)); }
fn f64_of_i64(x: i64) -> u64 { return packed_f64(x < 0li, Scaled(size64(x), 0i)); }
@if(doubles) fn f64_of_i32(x: i32) -> u64 { return bitcast<u64>(f64(x)); }
fn f64_of_i32(x: i32) -> u64 { return f64_of_i64(widened(x)); }
fn f64_of_u128(x: Wide) -> u64 { return packed_f64(false, scaled_wide(x, 0i)); }
fn f64_of_i128(x: Wide) -> u64 { return packed_f64(is_negative(x), scaled_wide(size_of(x), 0i)); }
fn f32_of_u64(x: u64) -> u32 { return packed_f32(false, Scaled(x, 0i)); }
fn f32_of_i64(x: i64) -> u32 { return packed_f32(x < 0li, Scaled(size64(x), 0i)); }
fn f32_of_u128(x: Wide) -> u32 { return packed_f32(false, scaled_wide(x, 0i)); }
fn f32_of_i128(x: Wide) -> u32 { return packed_f32(is_negative(x), scaled_wide(size_of(x), 0i)); }
fn f32_of_f64(x: u64) -> u32 { return select(packed_f32(x >= SIGN, unpacked(x)), 0x7FC00000u, is_nan(x)); }
fn f64_of_f32(x: u32) -> u64 {
  let field = (x >> 23u) & 0xFFu;
  let sign_bit = u64(x >> 31u) << 63u;
  if (field == 0u) { return sign_bit | rounded(Scaled(u64(x & 0x7FFFFFu), -149i), 52u, 1023i); }
  return sign_bit | (u64(select(field + 896u, 0x7FFu, field == 0xFFu)) << 52u) | (u64(x & 0x7FFFFFu) << 29u);
}
fn i64_of_f64(x: u64) -> i64 {
  let p = unpacked(x);
  let size = i64((p.bits << u32(clamp(p.exponent, 0i, 63i))) >> u32(clamp(-p.exponent, 0i, 63i)));
  return select(size, -size, x >= SIGN);
}
fn i128_of_f64(x: u64) -> Wide {
  let p = unpacked(x);
  let size = shift_left_u128(Wide(p.bits >> u32(clamp(-p.exponent, 0i, 63i)), 0lu), u32(clamp(p.exponent, 0i, 127i)));
  return negated_if(x >= SIGN, size);
}

// A double has more than twice a float's bits, so rounding twice gives the same as rounding once.
fn add_f32(x: u32, y: u32) -> u32 { return f32_of_f64(add_f64(f64_of_f32(x), f64_of_f32(y))); }
fn subtract_f32(x: u32, y: u32) -> u32 { return add_f32(x, negate_f32(y)); }
fn multiply_f32(x: u32, y: u32) -> u32 { return f32_of_f64(multiply_f64(f64_of_f32(x), f64_of_f32(y))); }
fn divide_f32(x: u32, y: u32) -> u32 { return f32_of_f64(divide_f64(f64_of_f32(x), f64_of_f32(y))); }
fn negate_f32(x: u32) -> u32 { return x ^ 0x80000000u; }

fn is_nan32(x: u32) -> bool { return (x & 0x7FFFFFFFu) > 0x7F800000u; }
fn place_f32(x: u32) -> i32 { return select(i32(x), -i32(x & 0x7FFFFFFFu), i32(x) < 0i); }
fn equal_f32(x: u32, y: u32) -> bool { return !is_nan32(x) & (place_f32(x) == place_f32(y)); }
fn less_f32(x: u32, y: u32) -> bool { return !(is_nan32(x) | is_nan32(y)) & (place_f32(x) < place_f32(y)); }
fn at_most_f32(x: u32, y: u32) -> bool { return !(is_nan32(x) | is_nan32(y)) & (place_f32(x) <= place_f32(y)); }
fn greater_f32(x: u32, y: u32) -> u32 { return select(x, y, less_f32(x, y)); }
