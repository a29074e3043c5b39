// UTF-8 strings, read four bytes at a time. See text.cuh.
// A string names its array by a number, and the row program supplies `text_word`, which reads the array of that number.

struct Str { source: u32, at: u32, size: u32 }

fn text_at_u32__K(row: u32) -> Str {
  let start = load32__X(row);
  return Str(SOURCE__Y, start, load32__X(row + 1u) - start);
}
fn text_of__A(size: u32) -> Str { return Str(SOURCE__A, 0u, size); }
fn text_size(s: Str) -> u32 { return s.size; }
fn text_from(s: Str, start: u32) -> Str { return Str(s.source, s.at + start, s.size - start); }
fn text_until(s: Str, end: u32) -> Str { return Str(s.source, s.at, end); }

// As a later kernel finds it.
fn text_of_words(words: vec4<u32>) -> Str { return Str(words.x, words.y, words.z); }
fn load_text__A(i: u32) -> Str { return text_of_words(load_quad__A(i)); }
fn store_text__A(i: u32, s: Str) {
  store32__A(4u * i, s.source);
  store32__A(4u * i + 1u, s.at);
  store32__A(4u * i + 2u, s.size);
}

fn byte_at(s: Str, i: u32) -> u32 { return (text_word(s.source, (s.at + i) >> 2u) >> ((s.at + i) % 4u * 8u)) & 0xFFu; }
fn straddling(low: u32, high: u32, at: u32) -> u32 { return low32(join32(vec2(low, high)) >> (at % 4u * 8u)); }

// With the bytes past the end set to zero.
fn four_at(s: Str, i: u32) -> u32 {
  if (i >= s.size) { return 0u; }
  let at = s.at + i;
  let four = straddling(text_word(s.source, at >> 2u), text_word(s.source, (at >> 2u) + 1u), at);
  return four & (0xFFFFFFFFu >> (32u - 8u * min(s.size - i, 4u)));
}
fn eight_at(s: Str, i: u32) -> u64 { return join32(vec2(four_at(s, i), four_at(s, i + 4u))); }

// The first byte highest, so that numbers order as strings do.
fn byte_swapped(x: u32) -> u32 { return (x << 24u) | ((x & 0xFF00u) << 8u) | ((x >> 8u) & 0xFF00u) | (x >> 24u); }

// The first four bytes that differ among the first `size` of each, or two equal numbers.
fn first_difference(x: Str, y: Str, size: u32) -> vec2<u32> {
  var found = vec2(0u);
  for (var i = 0u; i < size && found.x == found.y; i += 4u) {
    found = vec2(four_at(text_until(x, size), i), four_at(text_until(y, size), i));
  }
  return found;
}
fn starts_with(s: Str, part: Str) -> bool {
  let found = first_difference(s, part, select(0u, part.size, part.size <= s.size));
  return found.x == found.y && part.size <= s.size;
}

fn text_equal(x: Str, y: Str) -> bool { return x.size == y.size && starts_with(x, y); }

fn text_less(x: Str, y: Str) -> bool {
  let found = first_difference(x, y, min(x.size, y.size));
  return select(byte_swapped(found.x) < byte_swapped(found.y), x.size < y.size, found.x == found.y);
}

fn text_hash(s: Str) -> u64 {
  var hash = u64(s.size);
  for (var i = 0u; i < s.size; i += 8u) {
    hash = (hash ^ eight_at(s, i)) * 0x9FB21C651E98DF25lu;
    hash ^= hash >> 32u;
  }
  return hash;
}

fn duckdb_text_hash(s: Str) -> u64 {
  var hash = 0xE17A1465lu ^ (u64(s.size) * 0xC6A4A7935BD1E995lu);
  for (var i = 0u; i < s.size; i += 8u) { hash = (hash ^ eight_at(s, i)) * 0xD6E8FEB86659FD93lu; }
  return hash;
}

fn text_rank_at(s: Str, start: u32) -> u64 {
  return join32(vec2(byte_swapped(four_at(s, start + 4u)), byte_swapped(four_at(s, start))));
}
fn text_rank(s: Str) -> u64 { return text_rank_at(s, 0u); }

fn measure_text__A(s: Str) {
  if (s.size > load32__A(0u)) { atomic_max32__A(0u, s.size); }
}

// Each `take` removes what it matched from `s`.
fn take_prefix(s: ptr<function, Str>, part: Str) -> bool {
  if (!starts_with(*s, part)) { return false; }
  *s = text_from(*s, part.size);
  return true;
}

fn take_suffix(s: ptr<function, Str>, part: Str) -> bool {
  if (part.size > (*s).size) { return false; }
  let end = text_from(*s, (*s).size - part.size);
  (*s).size -= part.size;
  return starts_with(end, part);
}

// Where the first occurrence starts, or NONE. Four positions at a time are screened by the part's first four bytes.
fn find_text(s: Str, part: Str) -> u32 {
  if (part.size > s.size || part.size == 0u) { return select(NONE, 0u, part.size == 0u); }
  let head = vec4(four_at(part, 0u));
  let mask = vec4(0xFFFFFFFFu >> (32u - 8u * min(part.size, 4u)));
  let last = s.at + s.size - part.size;
  var held = text_word(s.source, s.at >> 2u);
  var found = NONE;
  for (var word = s.at >> 2u; word <= (last >> 2u) && found == NONE; word++) {
    let next = text_word(s.source, word + 1u);
    let windows = vec4(held, straddling(held, next, 1u), straddling(held, next, 2u), straddling(held, next, 3u));
    let is_hit = select(vec4(0u), vec4(1u, 2u, 4u, 8u), (windows & mask) == head);
    for (var hits = is_hit.x | is_hit.y | is_hit.z | is_hit.w; hits != 0u && found == NONE; hits &= hits - 1u) {
      let at = 4u * word + firstTrailingBit(hits);
      if (at >= s.at && at <= last && starts_with(text_from(s, at - s.at), part)) { found = at - s.at; }
    }
    held = next;
  }
  return found;
}

fn take_through(s: ptr<function, Str>, part: Str) -> bool {
  let at = find_text(*s, part);
  if (at != NONE) { *s = text_from(*s, at + part.size); }
  return at != NONE;
}

fn is_continuation(s: Str, at: u32) -> bool { return (byte_at(s, at) & 0xC0u) == 0x80u; }

// The byte at which the character `count` after the one at byte `start` starts, or the end.
fn skip_characters(s: Str, start: u32, count: u32) -> u32 {
  var at = start;
  var left = count;
  while (left != 0u && at < s.size) {
    at++;
    left -= u32(!is_continuation(s, at));
  }
  return at;
}

fn text_length(s: Str) -> u32 {
  var characters = s.size;
  for (var i = 0u; i < s.size; i += 4u) {
    let four = four_at(s, i);
    characters -= countOneBits(four & ~(four << 1u) & 0x80808080u);
  }
  return characters;
}

fn as_count(x: i64) -> u32 { return select(select(low32(u64(x)), NONE, x > 0xFFFFFFFFli), 0u, x < 0li); }

fn text_slice(s: Str, start: i64, end: i64) -> Str {
  let first = skip_characters(s, 0u, as_count(start));
  return Str(s.source, s.at + first, skip_characters(s, first, as_count(end - greater_i64(start, 0li))) - first);
}

const ANY_RUN = 0xFFu;
const ANY_CHARACTER = 0xFEu;

fn token_at(pattern: Str, p: u32) -> u32 { return select(NONE, byte_at(pattern, p), p < pattern.size); }

fn is_all_runs(pattern: Str, start: u32) -> bool {
  var p = start;
  while (token_at(pattern, p) == ANY_RUN) { p++; }
  return p == pattern.size;
}

fn text_like(s: Str, pattern: Str) -> bool {
  var i = 0u;
  var p = 0u;
  var retry_i = 0u;
  var retry_p = NONE;
  while (i < s.size) {
    let token = token_at(pattern, p);
    p++;
    if (token == ANY_RUN) {
      retry_p = p;
      retry_i = i;
    } else if (token == ANY_CHARACTER) {
      i = skip_characters(s, i, 1u);
    } else if (token == byte_at(s, i)) {
      i++;
    } else if (retry_p == NONE || !may_go_back(i - retry_i)) {
      return false;
    } else {
      retry_i = skip_characters(s, retry_i, 1u);
      i = retry_i;
      p = retry_p;
    }
  }
  return is_all_runs(pattern, p);
}

// Matching again is what can make a pattern take far longer than its string is. Short steps back are free.
fn may_go_back(bytes: u32) -> bool {
  turns_taken += bytes / 16u;
  return turns_taken <= a.turns;
}

// Writes Arrow's 16-byte view of a string. A long one is copied to whole words of the heap `Y`, which `Z` counts.
fn write_view__K(position: u64, s: Str, heap_bytes: u32) {
  var rest = vec2(four_at(s, 4u), four_at(s, 8u));
  if (s.size > 12u) {
    let room = (s.size + 3u) & ~3u;
    rest = vec2(0u, take__Z(room));
    if (rest.y <= heap_bytes && room <= heap_bytes - rest.y) {
      for (var i = 0u; i < s.size; i += 4u) { store32__Y((rest.y + i) / 4u, four_at(s, i)); }
    }
  }
  store128__X(low32(position), vec2(join32(vec2(s.size, four_at(s, 0u))), join32(rest)));
}
