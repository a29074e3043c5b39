// The integers that WGSL lacks. One of 128 bits is a pair of words, the lower first, whether it has a sign or not.

alias Wide = vec2<u64>;

// naga has no count for 64 bits.
fn leading_zeros64(x: u64) -> u32 {
  return select(32u + countLeadingZeros(low32(x)), countLeadingZeros(high32(x)), high32(x) != 0u);
}

// An XOR with a zero that the driver cannot see, so that its optimiser knows nothing of the result.
fn opaque(x: u64) -> u64 { return x ^ join32(vec2(a.zero)); }

// NVIDIA's driver 580 may take `max(x, y) - y` and the like for a saturating subtraction, of only 32 bits.
fn subtract_u64(x: u64, y: u64) -> u64 { return x - opaque(y); }
fn subtract_i64(x: i64, y: i64) -> i64 { return i64(subtract_u64(u64(x), u64(y))); }

// It divides 64 bits in a subroutine, and within a sum of three terms may take one call's result for another's.
// So nothing else may use `/` or `%` on them.
fn divide_u64(x: u64, y: u64) -> u64 { return opaque(x / y); }
fn divide_i64(x: i64, y: i64) -> i64 { return i64(opaque(u64(x / y))); }
fn remainder_u64(x: u64, y: u64) -> u64 { return opaque(x % y); }

// Vulkan leaves the remainder of a negative number undefined.
fn remainder_i32(x: i32, y: i32) -> i32 { return x - x / y * y; }
fn remainder_i64(x: i64, y: i64) -> i64 { return x - divide_i64(x, y) * y; }

fn wide_of(x: i64) -> Wide { return Wide(u64(x), u64(x >> 63u)); }
fn is_negative(x: Wide) -> bool { return i64(x.y) < 0li; }
fn is_zero(x: Wide) -> bool { return (x.x | x.y) == 0lu; }
fn leading_zeros128(x: Wide) -> u32 { return select(64u + leading_zeros64(x.x), leading_zeros64(x.y), x.y != 0lu); }

fn equal_u128(x: Wide, y: Wide) -> bool { return is_zero(x ^ y); }
fn less_u128(x: Wide, y: Wide) -> bool { return (x.y < y.y) | ((x.y == y.y) & (x.x < y.x)); }
fn less_i128(x: Wide, y: Wide) -> bool { return (i64(x.y) < i64(y.y)) | ((x.y == y.y) & (x.x < y.x)); }
fn at_most_u128(x: Wide, y: Wide) -> bool { return !less_u128(y, x); }
fn at_most_i128(x: Wide, y: Wide) -> bool { return !less_i128(y, x); }

fn add_u128(x: Wide, y: Wide) -> Wide { return Wide(x.x + y.x, x.y + y.y + u64(x.x + y.x < x.x)); }
fn subtract_u128(x: Wide, y: Wide) -> Wide { return Wide(subtract_u64(x.x, y.x), subtract_u64(x.y, y.y) - u64(x.x < y.x)); }
fn negate_u128(x: Wide) -> Wide { return Wide(0lu - x.x, 0lu - x.y - u64(0lu < x.x)); }
fn negated_if(condition: bool, x: Wide) -> Wide { return select(x, negate_u128(x), condition); }
fn size_of(x: Wide) -> Wide { return negated_if(is_negative(x), x); }

fn full_product(x: u64, y: u64) -> Wide {
  let low = u64(low32(x)) * u64(low32(y));
  let one = u64(high32(x)) * u64(low32(y)) + (low >> 32u);
  let other = u64(low32(x)) * u64(high32(y)) + u64(low32(one));
  return Wide(join32(vec2(low32(low), low32(other))), u64(high32(x)) * u64(high32(y)) + (one >> 32u) + (other >> 32u));
}
fn multiply_u128(x: Wide, y: Wide) -> Wide { return full_product(x.x, y.x) + Wide(0lu, x.x * y.y + x.y * y.x); }

fn shift_left_u128(x: Wide, by: u32) -> Wide {
  let n = by & 63u;
  return select(Wide(x.x << n, (x.y << n) | ((x.x >> 1u) >> (63u - n))), Wide(0lu, x.x << n), by >= 64u);
}
fn shift_right_u128(x: Wide, by: u32) -> Wide {
  let n = by & 63u;
  return select(Wide((x.x >> n) | ((x.y << 1u) << (63u - n)), x.y >> n), Wide(x.y >> n, 0lu), by >= 64u);
}
fn shift_right_i128(x: Wide, by: u32) -> Wide {
  let signs = Wide(u64(i64(x.y) >> 63u));
  return shift_right_u128(x ^ signs, by) ^ signs;
}

struct Division { quotient: Wide, rest: Wide }

// Long division, with a turn for each bit of the quotient.
fn long_division(x: Wide, y: Wide) -> Division {
  var found = Division(Wide(), x);
  var bit = i32(leading_zeros128(y)) - i32(leading_zeros128(x));
  var part = shift_left_u128(y, u32(max(bit, 0i)));
  for (; bit >= 0i; bit--) {
    let fits = at_most_u128(part, found.rest);
    found.rest = select(found.rest, subtract_u128(found.rest, part), fits);
    found.quotient = shift_left_u128(found.quotient, 1u) | Wide(u64(fits), 0lu);
    part = shift_right_u128(part, 1u);
  }
  return found;
}
fn divide_u128(x: Wide, y: Wide) -> Wide { return long_division(x, y).quotient; }
fn remainder_u128(x: Wide, y: Wide) -> Wide { return long_division(x, y).rest; }
fn divide_i128(x: Wide, y: Wide) -> Wide { return negated_if(is_negative(x ^ y), divide_u128(size_of(x), size_of(y))); }
fn remainder_i128(x: Wide, y: Wide) -> Wide { return negated_if(is_negative(x), remainder_u128(size_of(x), size_of(y))); }

fn greater_i32(x: i32, y: i32) -> i32 { return max(x, y); }
fn greater_u32(x: u32, y: u32) -> u32 { return max(x, y); }
fn greater_i64(x: i64, y: i64) -> i64 { return select(x, y, y > x); }
fn greater_u64(x: u64, y: u64) -> u64 { return select(x, y, y > x); }
fn greater_i128(x: Wide, y: Wide) -> Wide { return select(x, y, less_i128(x, y)); }
fn greater_u128(x: Wide, y: Wide) -> Wide { return select(x, y, less_u128(x, y)); }

// By a positive number. The complement of a negative one divides as its floor does.
fn floor_divide_i32(x: i32, by: i32) -> i32 { return i32(u32(x ^ (x >> 31u)) / u32(by)) ^ (x >> 31u); }
fn floor_divide_i64(x: i64, by: i64) -> i64 { return i64(divide_u64(u64(x ^ (x >> 63u)), u64(by))) ^ (x >> 63u); }
fn floor_divide_u32(x: u32, by: u32) -> u32 { return x / by; }
fn floor_divide_u64(x: u64, by: u64) -> u64 { return divide_u64(x, by); }
fn floor_divide_u128(x: Wide, by: Wide) -> Wide { return divide_u128(x, by); }
fn floor_divide_i128(x: Wide, by: Wide) -> Wide {
  let signs = Wide(u64(i64(x.y) >> 63u));
  return divide_u128(x ^ signs, by) ^ signs;
}

// Rounds half away from zero. `unit` is a power of ten above 1.
fn round_divide_i32(x: i32, unit: i32) -> i32 { return (x / (unit >> 1u) + select(1i, -1i, x < 0i)) / 2i; }
fn round_divide_i64(x: i64, unit: i64) -> i64 {
  return divide_i64(divide_i64(x, unit >> 1u) + select(1li, -1li, x < 0li), 2li);
}
fn round_divide_i128(x: Wide, unit: Wide) -> Wide {
  let halves = divide_u128(size_of(x), shift_right_u128(unit, 1u));
  return negated_if(is_negative(x), shift_right_u128(add_u128(halves, Wide(1lu, 0lu)), 1u));
}
