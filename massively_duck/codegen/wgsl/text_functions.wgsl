// Trimming, splitting, changing case, and building new strings. See text_functions.cuh.
// The row program supplies `write_heap_byte`.

fn trim_start(whole: Str, characters: Str) -> Str {
  var s = whole;
  while (s.size != 0u) {
    let size = skip_characters(s, 0u, 1u);
    if (find_text(characters, text_until(s, size)) == NONE) { break; }
    s = text_from(s, size);
  }
  return s;
}

fn trim_end(whole: Str, characters: Str) -> Str {
  var s = whole;
  while (s.size != 0u) {
    var last = s.size - 1u;
    while (last != 0u && is_continuation(s, last)) { last--; }
    if (find_text(characters, text_from(s, last)) == NONE) { break; }
    s.size = last;
  }
  return s;
}

fn count_occurrences(whole: Str, part: Str) -> u32 {
  var s = whole;
  var count = 0u;
  while (part.size != 0u && take_through(&s, part)) { count++; }
  return count;
}

fn field_start(s: Str, separator: Str, skipped: i64) -> u32 {
  var rest = s;
  var left = as_count(skipped);
  while (left != 0u && separator.size != 0u && take_through(&rest, separator)) { left--; }
  return select(s.size - rest.size, NONE, skipped < 0li || (left != 0u && separator.size != 0u));
}

fn field_at(s: Str, separator: Str, start: u32) -> Str {
  if (start == NONE) { return Str(); }
  let field = text_from(s, start);
  return text_until(field, min(find_text(field, separator), field.size));
}

const CASED_POINTS = 0x20000u;

// The character at byte `at` in the case of the table `A`, as its UTF-8 bytes, first byte lowest; and its old size.
fn in_case__A(s: Str, at: u32) -> vec2<u32> {
  let four = four_at(s, at);
  let lead = four & 0xFFu;
  if (lead < 0x80u) { return vec2(load32__A(lead), 1u); }
  let size = 2u + u32(lead >= 0xE0u) + u32(lead >= 0xF0u);
  let following = ((four & 0x3F00u) << 4u) | ((four >> 10u) & 0xFC0u) | ((four >> 24u) & 0x3Fu);
  let point = (((lead & (0x7Fu >> size)) << 18u) | following) >> (6u * (4u - size));
  if (point < CASED_POINTS) { return vec2(load32__A(point), size); }
  return vec2(four, size);
}

fn encoded_size(bytes: u32) -> u32 { return 1u + u32(bytes > 0xFFu) + u32(bytes > 0xFFFFu) + u32(bytes > 0xFFFFFFu); }
fn has_character_at(s: Str, at: u32, bytes: u32) -> bool {
  return at + encoded_size(bytes) <= s.size && four_at(text_until(s, at + encoded_size(bytes)), at) == bytes;
}

fn like_in_case__A(s: Str, pattern: Str) -> bool {
  var i = 0u;
  var p = 0u;
  var retry_i = 0u;
  var retry_p = NONE;
  while (i < s.size) {
    let token = token_at(pattern, p);
    let character = in_case__A(s, i);
    if (token == ANY_RUN) {
      p++;
      if (p == pattern.size) { return true; }
      retry_p = p;
      retry_i = i;
    } else if (token == ANY_CHARACTER || has_character_at(pattern, p, character.x)) {
      p += select(encoded_size(character.x), 1u, token == ANY_CHARACTER);
      i += character.y;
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

// Room in whole words of the heap `X`, which `Y` counts. Once the heap is full this is empty.
fn allocate_text__K(heap_bytes: u32, size: u64) -> Str {
  if (size == 0lu) { return Str(SOURCE__X, 0u, 0u); }
  let room = (select(low32(size), 0x80000000u, size > 0x80000000lu) + 3u) & ~3u;
  let at = take__Y(room);
  if (at > heap_bytes || room > heap_bytes - at) { return Str(SOURCE__X, 0u, 0u); }
  return Str(SOURCE__X, at, low32(size));
}

// No other thread has a part of the word.
fn write_own_byte__A(at: u32, x: u32) {
  let shift = at % 4u * 8u;
  store32__A(at / 4u, (load32__A(at / 4u) & ~(0xFFu << shift)) | (x << shift));
}

fn write_text(room: Str, at: u32, part: Str) {
  for (var i = 0u; room.size != 0u && i < part.size; i++) { write_heap_byte(room.at + at + i, byte_at(part, i)); }
}

// NONE if no character changes.
fn size_in_case__A(s: Str) -> u32 {
  var size = 0u;
  var changes = false;
  for (var i = 0u; i < s.size;) {
    let character = in_case__A(s, i);
    size += encoded_size(character.x);
    changes = changes || !has_character_at(s, i, character.x);
    i += character.y;
  }
  return select(NONE, size, changes);
}

fn write_in_case__A(room: Str, s: Str) {
  var to = room.at;
  for (var i = 0u; room.size != 0u && i < s.size;) {
    let character = in_case__A(s, i);
    for (var b = 0u; b < encoded_size(character.x); b++) { write_heap_byte(to + b, (character.x >> (8u * b)) & 0xFFu); }
    to += encoded_size(character.x);
    i += character.y;
  }
}

fn write_replaced(room: Str, whole: Str, old: Str, replacement: Str) {
  var s = whole;
  var at = 0u;
  while (room.size != 0u) {
    let kept = find_text(s, old);
    write_text(room, at, text_until(s, min(kept, s.size)));
    if (kept == NONE) { break; }
    write_text(room, at + kept, replacement);
    at += kept + replacement.size;
    s = text_from(s, kept + old.size);
  }
}

fn integer_size(x: i64) -> u32 {
  var size = 1u + u32(x < 0li);
  for (var left = size64(x); left >= 10lu; left = divide_u64(left, 10lu)) { size++; }
  return size;
}

fn write_integer(room: Str, x: i64) {
  var left = size64(x);
  for (var i = room.size; i != 0u; i--) {
    write_heap_byte(room.at + i - 1u, select(0x30u + low32(remainder_u64(left, 10lu)), 0x2Du, x < 0li && i == 1u));
    left = divide_u64(left, 10lu);
  }
}
