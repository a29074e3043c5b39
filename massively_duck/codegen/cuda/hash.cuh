// Open addressing over 64-bit entries. Zero is an empty slot, and a filled slot never changes.

INLINE u64 mix(u64 x) {
  x = (x ^ x >> 32) * 0xD6E8FEB86659FD93ull;
  x = (x ^ x >> 32) * 0xD6E8FEB86659FD93ull;
  return x ^ x >> 32;
}

INLINE u64 key_of_entry(u64 entry) { return entry - 1; }

struct HashTable {
  u64* entries;
  u32 slots, stride;

  INLINE u32 home(u64 hash) const { return (u64)(u32)hash * slots >> 32; }
  INLINE u32 after(u32 slot) const { return slot + 1 == slots ? 0 : slot + 1; }
  INLINE u64* entry(u32 slot) const { return entries + (u64)slot * stride; }
  INLINE bool prefetch_home(u64 hash) const { return prefetch(entry(home(hash))); }

  // A search this long means that the table is too full. It is then built again, larger.
  static constexpr u32 MAX_PROBES = 512;

  INLINE u32 find(u64 key) const {
    u32 slot = home(mix(key));
    NO_UNROLL for (u32 probe = 0; probe < MAX_PROBES; probe++, slot = after(slot)) {
      u64 seen = *entry(slot);
      if (!seen) break;
      if (seen == key + 1) return slot;
    }
    return NONE;
  }
};

// One thread's insertions. `tally` receives the number of keys, then whether the table was too full.
struct Inserter : HashTable {
  u32* tally;
  u32 keys = 0;
  bool full = false;

  INLINE Inserter(u64* entries, u32 slots, u32 stride, u32* tally) : HashTable{entries, slots, stride}, tally(tally) {}

  // A probe's steps. A slot is NONE once the table has been found too full.
  INLINE u32 first_slot(u64 hash) const { return full ? NONE : home(hash); }
  INLINE u32 next_slot(u32 slot, u32 probes) {
    // One thread's verdict serves all, or each would have to search that long in a table that is filling to the brim.
    if (probes + 1 < MAX_PROBES && (probes % 16 != 15 || !__ldcg(tally + 1))) return after(slot);
    if (probes + 1 >= MAX_PROBES) tally[1] = 1;
    full = true;
    return NONE;
  }

  // What the slot held before. If that is zero, it now holds `wanted`.
  INLINE u64 claim(u32 slot, u64 wanted) {
    // A cached read can be stale only by seeming empty, and the swap settles that.
    u64 seen = *entry(slot);
    if (!seen) seen = atomicCAS(entry(slot), 0ull, wanted);
    keys += !seen;
    return seen;
  }

  // For keys packed into fewer than 2^64 codes.
  INLINE u32 insert(u64 key) {
    u32 slot = first_slot(mix(key));
    NO_UNROLL for (u32 probes = 0; slot != NONE; slot = next_slot(slot, probes++)) {
      const u64 seen = claim(slot, key + 1);
      if (!seen || seen == key + 1) break;
    }
    return slot;
  }

  INLINE bool is_new(u64 key) {
    const u32 before = keys;
    insert(key);
    return keys != before;
  }

  INLINE void finish() {
    u32 total = warp_sum(keys);
    if (total && !lane()) atomicAdd(tally, total);
  }
};
