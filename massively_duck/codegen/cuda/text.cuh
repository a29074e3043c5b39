// UTF-8 strings, read eight bytes at a time, or 16 in a search on a core. Each is followed by 16 readable bytes.

struct alignas(16) Str { const u8* at; u32 size; };

template <class Offset> INLINE Str text_at(const Offset* offsets, const u8* chars, u32 row) {
  return {chars + offsets[row], (u32)(offsets[row + 1] - offsets[row])};
}

INLINE Str text_from(Str s, u32 start) { return {s.at + start, s.size - start}; }

// Successive groups of eight bytes from any address, at one aligned load each.
struct Eights {
  const u64* word;
  u64 held;
  u32 shift;
  INLINE Eights(const u8* at) : word((const u64*)((u64)at & ~7ull)), held(*word), shift((u64)at % 8 * 8) {}
  INLINE u64 next() {
    u64 low = held >> shift;
    held = *++word;
    return low | held << 1 << (63 - shift);
  }
  // With the bytes past the `left` that remain set to zero.
  INLINE u64 next(u32 left) { return next() & (left < 8 ? (1ull << left * 8) - 1 : ~0ull); }
};

// Negative, zero or positive, by the first `size` bytes.
INLINE i32 compare_bytes(const u8* x, const u8* y, u32 size) {
  if (!size) return 0;
  Eights xs(x), ys(y);
  NO_UNROLL for (u32 i = 0; i < size; i += 8) {
    u64 p = xs.next(size - i), q = ys.next(size - i);
    if (p == q) continue;
    u32 shift = (__ffsll(p ^ q) - 1) & ~7;
    return (i32)(p >> shift & 0xFF) - (i32)(q >> shift & 0xFF);
  }
  return 0;
}

INLINE bool text_equal(Str x, Str y) { return x.size == y.size && !compare_bytes(x.at, y.at, x.size); }

INLINE bool text_less(Str x, Str y) {
  i32 order = compare_bytes(x.at, y.at, lesser(x.size, y.size));
  return order ? order < 0 : x.size < y.size;
}

INLINE u64 text_hash(Str s) {
  u64 hash = s.size;
  if (!s.size) return hash;
  Eights bytes(s.at);
  NO_UNROLL for (u32 i = 0; i < s.size; i += 8) {
    hash = (hash ^ bytes.next(s.size - i)) * 0x9FB21C651E98DF25ull;
    hash ^= hash >> 32;
  }
  return hash;
}

// What DuckDB's hash() of a string passes to `mix`. It is weaker than `text_hash`, so tables do not use it.
INLINE u64 duckdb_text_hash(Str s) {
  u64 hash = 0xE17A1465ull ^ s.size * 0xC6A4A7935BD1E995ull;
  if (!s.size) return hash;
  Eights bytes(s.at);
  NO_UNROLL for (u32 i = 0; i < s.size; i += 8) hash = (hash ^ bytes.next(s.size - i)) * 0xD6E8FEB86659FD93ull;
  return hash;
}

// The eight bytes from `start` as a number that orders as they do.
INLINE u64 text_rank(Str s, u32 start = 0) {
  u64 rank = 0;
  NO_UNROLL for (u32 i = start; i < start + 8; i++) rank = rank << 8 | (i < s.size ? s.at[i] : 0);
  return rank;
}

INLINE void measure_text(u32* longest, Str s) {
  if (s.size > __ldcg(longest)) atomicMax(longest, s.size);
}

// Each `take` removes what it matched from `s`.
INLINE bool take_prefix(Str& s, Str part) {
  if (part.size > s.size || compare_bytes(s.at, part.at, part.size)) return false;
  s = text_from(s, part.size);
  return true;
}

INLINE bool take_suffix(Str& s, Str part) {
  if (part.size > s.size) return false;
  s.size -= part.size;
  return !compare_bytes(s.at + s.size, part.at, part.size);
}

#if defined(ONE_THREAD_BLOCKS) && defined(__SSE2__)
typedef char Sixteen __attribute__((vector_size(16), aligned(1)));

// Up to the end of the first occurrence. Sixteen positions at a time are screened by three of the part's bytes.
INLINE bool take_through(Str& s, Str part) {
  if (part.size > s.size || !part.size) return !part.size;
  const u32 last = s.size - part.size;
  for (u32 i = 0; i <= last; i += 16) {
    const auto agree = [&](u32 byte) ALWAYS_INLINE { return *(const Sixteen*)(s.at + i + byte) == (char)part.at[byte]; };
    const Sixteen screened = (Sixteen)(agree(0) & agree(part.size / 2) & agree(part.size - 1));
    for (u32 hits = __builtin_ia32_pmovmskb128(screened); hits; hits &= hits - 1) {
      const u32 at = i + __builtin_ctz(hits);
      if (at > last) return false;
      if (compare_bytes(s.at + at, part.at, part.size)) continue;
      s = text_from(s, at + part.size);
      return true;
    }
  }
  return false;
}
#else
// Up to the end of the first occurrence. Eight positions at a time are screened by the part's first two bytes.
INLINE bool take_through(Str& s, Str part) {
  if (part.size > s.size || !part.size) return !part.size;
  const u64 ones = 0x0101010101010101ull, first = part.at[0] * ones, second = part.at[1] * ones;
  const u64 use_second = part.size > 1 ? ~0ull : 0;
  const u32 last = s.size - part.size;
  Eights bytes(s.at);
  NO_UNROLL for (u32 i = 0; i <= last; i += 8) {
    u64 here = bytes.next(), ahead = here >> 8 | bytes.held >> bytes.shift << 56;
    u64 differ = (here ^ first) | ((ahead ^ second) & use_second);
    for (u64 hits = (differ - ones) & ~differ & ones << 7; hits; hits &= hits - 1) {
      u32 at = i + (__ffsll(hits) - 1) / 8;
      if (at > last) return false;
      if (compare_bytes(s.at + at, part.at, part.size)) continue;
      s = text_from(s, at + part.size);
      return true;
    }
  }
  return false;
}
#endif

// The byte at which the character `count` after the one at byte `at` starts, or the end.
INLINE u32 skip_characters(Str s, u32 at, i64 count) {
  NO_UNROLL for (; count > 0 && at < s.size; count--)
    do at++; while (at < s.size && (s.at[at] & 0xC0) == 0x80);
  return at;
}

INLINE u32 text_length(Str s) {
  if (!s.size) return 0;
  u32 length = s.size;
  Eights bytes(s.at);
  NO_UNROLL for (u32 i = 0; i < s.size; i += 8) {
    u64 eight = bytes.next(s.size - i);
    length -= __popcll(eight & ~(eight << 1) & 0x8080808080808080ull);
  }
  return length;
}

// Characters [start, end), counted from 0.
INLINE Str text_slice(Str s, i64 start, i64 end) {
  start = greater<i64>(start, 0);
  u32 from = skip_characters(s, 0, start);
  return {s.at + from, skip_characters(s, from, end - start) - from};
}

// A LIKE pattern whose wildcards are written as bytes that UTF-8 never holds.
constexpr u8 ANY_RUN = 0xFF, ANY_CHARACTER = 0xFE;

INLINE bool text_like(Str s, Str pattern) {
  u32 i = 0, p = 0, retry_i = 0, retry_p = NONE;
  while (i < s.size) {
    u32 token = p < pattern.size ? pattern.at[p] : NONE;
    if (token == ANY_RUN) retry_p = ++p, retry_i = i;
    else if (token == ANY_CHARACTER) i = skip_characters(s, i, 1), p++;
    else if (token == s.at[i]) i++, p++;
    else if (retry_p == NONE) return false;
    else i = retry_i = skip_characters(s, retry_i, 1), p = retry_p;
  }
  while (p < pattern.size && pattern.at[p] == ANY_RUN) p++;
  return p == pattern.size;
}

// Writes Arrow's 16-byte view of a string. A long one is copied to the heap, whose counter runs on past its end.
INLINE void write_view(u32* view, Str s, u8* heap, u32 heap_bytes, u64* heap_used) {
  u32 head[3] = {};
  UNROLL for (u32 i = 0; i < 12; i++) if (i < s.size) head[i / 4] |= (u32)s.at[i] << i % 4 * 8;
  if (s.size > 12) {
    u64 offset = atomicAdd(heap_used, (u64)s.size);
    if (offset + s.size <= heap_bytes) for (u32 i = 0; i < s.size; i++) heap[offset + i] = s.at[i];
    head[1] = 0, head[2] = offset;
  }
  view[0] = s.size, view[1] = head[0], view[2] = head[1], view[3] = head[2];
}
