// Trimming, splitting, changing case, and building new strings.

INLINE bool text_contains(Str s, Str part) { return take_through(s, part); }

// Without the characters of `set` at its start.
INLINE Str trim_start(Str s, Str set) {
  NO_UNROLL while (s.size) {
    const u32 size = skip_characters(s, 0, 1);
    if (!text_contains(set, {s.at, size})) break;
    s = text_from(s, size);
  }
  return s;
}

INLINE Str trim_end(Str s, Str set) {
  NO_UNROLL while (s.size) {
    u32 last = s.size - 1;
    while (last && (s.at[last] & 0xC0) == 0x80) last--;
    if (!text_contains(set, text_from(s, last))) break;
    s.size = last;
  }
  return s;
}

// Occurrences that do not overlap. An empty part has none.
INLINE u32 count_occurrences(Str s, Str part) {
  u32 count = 0;
  NO_UNROLL while (part.size && take_through(s, part)) count++;
  return count;
}

// The byte at which the field after `skipped` separators starts, or NONE.
INLINE u32 field_start(Str s, Str separator, i64 skipped) {
  Str rest = s;
  NO_UNROLL for (; skipped > 0; skipped--) if (!take_through(rest, separator)) return NONE;
  return skipped ? NONE : s.size - rest.size;
}

INLINE Str field_at(Str s, Str separator, u32 start) {
  if (start == NONE) return {};
  Str field = text_from(s, start), rest = field;
  if (take_through(rest, separator)) field.size -= rest.size + separator.size;
  return field;
}

// `cases` gives the other case of each code point below this, and no later one has any.
constexpr u32 CASED_POINTS = 0x20000;

// The character at byte `at` in the case of `cases`, as its UTF-8 bytes, first byte lowest. Moves `at` past it.
INLINE u32 next_in_case(Str s, u32& at, const u32* cases) {
  const u32 lead = s.at[at++];
  if (lead < 0x80) return cases[lead];
  const u32 size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  u32 point = lead & 0x7F >> size, bytes = lead;
  NO_UNROLL for (u32 i = 1; i < size && at < s.size; i++, at++)
    point = point << 6 | (s.at[at] & 0x3F), bytes |= (u32)s.at[at] << 8 * i;
  return point < CASED_POINTS ? cases[point] : bytes;
}

INLINE u32 encoded_size(u32 bytes) { return 1 + (bytes > 0xFF) + (bytes > 0xFFFF) + (bytes > 0xFFFFFF); }

#if defined(ONE_THREAD_BLOCKS) && defined(__SSE2__)
// The first byte from `at` where the rest of a pattern may start, by its first two bytes in either case, or the end.
INLINE u32 skip_to_candidate(Str s, u32 at, u32 token, Str rest) {
  const bool is_alone = rest.size < 2 || rest.at[1] >= 0x80;
  const char first = token | 0x20, second = rest.at[1] | 0x20;
  for (; at < s.size; at += 16) {
    const Sixteen here = *(const Sixteen*)(s.at + at), next = *(const Sixteen*)(s.at + at + 1);
    const Sixteen follows = (Sixteen)((next | 0x20) == second) | next | (char)-is_alone;
    // Only a byte's top bit counts, which is set in any that is not ASCII.
    const u32 hits = __builtin_ia32_pmovmskb128((Sixteen)((here | 0x20) == first) & follows | here);
    if (hits) return lesser(at + __builtin_ctz(hits), s.size);
  }
  return s.size;
}
#else
// The first byte from `at` that is not ASCII or may be `token` in either case, or the end.
INLINE u32 skip_to_candidate(Str s, u32 at, u32 token, Str) {
  const u64 ones = 0x0101010101010101ull, wanted = (token | 0x20) * ones;
  Eights bytes(s.at + at);
  NO_UNROLL for (; at < s.size; at += 8) {
    const u64 here = bytes.next(), differ = (here | ones << 5) ^ wanted;
    const u64 hits = ((differ - ones) & ~differ | here) & ones << 7;
    if (hits) return lesser(at + (u32)(__ffsll(hits) - 1) / 8, s.size);
  }
  return s.size;
}
#endif

// As `text_like` of the string in another case, which is never written.
INLINE bool like_in_case(Str s, Str pattern, const u32* cases) {
  u32 i = 0, p = 0, retry_i = 0, retry_p = NONE;
  while (i < s.size) {
    const u32 token = p < pattern.size ? pattern.at[p] : NONE;
    if (token == ANY_RUN) {
      retry_p = ++p, retry_i = i;
      if (p == pattern.size) return true;
      continue;
    }
    if (p == retry_p && token != ANY_CHARACTER) {
      i = retry_i = skip_to_candidate(s, i, token, text_from(pattern, p));
      if (i == s.size) return false;
    }
    u32 bytes = next_in_case(s, i, cases);
    bool matches = true;
    if (token == ANY_CHARACTER) p++;
    else do matches = p < pattern.size && pattern.at[p++] == (bytes & 0xFF); while (matches && (bytes >>= 8));
    if (matches) continue;
    if (retry_p == NONE) return false;
    i = retry_i = skip_characters(s, retry_i, 1), p = retry_p;
  }
  while (p < pattern.size && pattern.at[p] == ANY_RUN) p++;
  return p == pattern.size;
}

// Room for a new string, which lasts until the run ends. Once the heap is full this is empty, the functions that fill
// it write nothing, and `used` runs on to tell how much was needed.
INLINE Str allocate_text(u8* heap, u32 heap_bytes, u64* used, u64 size) {
  if (!size) return {heap, 0};
  const u64 offset = atomicAdd(used, size);
  return offset + size <= heap_bytes ? Str{heap + offset, (u32)size} : Str{heap, 0};
}

INLINE void write_text(Str room, u32 at, Str part) {
  NO_UNROLL for (u32 i = 0; room.size && i < part.size; i++) ((u8*)room.at)[at + i] = part.at[i];
}

// NONE if no character changes.
INLINE u32 size_in_case(Str s, const u32* cases) {
  u32 size = 0;
  bool changes = false;
  NO_UNROLL for (u32 i = 0; i < s.size;) {
    const u32 start = i;
    u32 bytes = next_in_case(s, i, cases);
    size += encoded_size(bytes);
    NO_UNROLL for (u32 j = start; j < i; j++, bytes >>= 8) changes |= s.at[j] != (bytes & 0xFF);
  }
  return changes ? size : NONE;
}

INLINE void write_in_case(Str room, Str s, const u32* cases) {
  u8* to = (u8*)room.at;
  NO_UNROLL for (u32 i = 0; room.size && i < s.size;) {
    u32 bytes = next_in_case(s, i, cases);
    do *to++ = bytes; while (bytes >>= 8);
  }
}

// `from` is not empty, unless `room` is.
INLINE void write_replaced(Str room, Str s, Str from, Str to) {
  u32 at = 0;
  NO_UNROLL for (Str rest = s; room.size && take_through(rest, from); s = rest) {
    const u32 kept = s.size - rest.size - from.size;
    write_text(room, at, {s.at, kept});
    write_text(room, at + kept, to);
    at += kept + to.size;
  }
  write_text(room, at, s);
}

INLINE u32 integer_size(i64 x) {
  u32 size = 1 + (x < 0);
  NO_UNROLL while (x /= 10) size++;
  return size;
}

INLINE void write_integer(Str room, i64 x) {
  u64 left = x < 0 ? -(u64)x : x;
  NO_UNROLL for (u32 i = room.size; i--; left /= 10) ((u8*)room.at)[i] = x < 0 && !i ? '-' : '0' + left % 10;
}
