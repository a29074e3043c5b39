// The loop over a table's tiles, and the set of a tile's rows that are still wanted.

constexpr u32 ROW_PADDING = 256, ZONE_ROWS = 65536, ZONE_TILES = ZONE_ROWS / TILE, NONE = ~0u, ALL_LANES = ~0u;

INLINE u32 lane() { return threadIdx.x % WARP; }
template <class T> INLINE T lesser(T x, T y) { return y < x ? y : x; }
template <class T> INLINE T greater(T x, T y) { return y > x ? y : x; }

template <class T> INLINE T warp_sum(T x) {
  UNROLL for (u32 d = WARP / 2; d; d /= 2) x += __shfl_sync(ALL_LANES, x, lane() ^ d);
  return x;
}

// Over this lane and those before it.
INLINE u32 warp_sum_through(u32 x) {
  UNROLL for (u32 d = 1; d < WARP; d *= 2) {
    const u32 below = __shfl_sync(ALL_LANES, x, (lane() - d) % WARP);
    if (lane() >= d) x += below;
  }
  return x;
}

INLINE bool is_set(u64 word, u64 position) { return (i64)(word << (63 - position)) < 0; }

#ifdef ONE_THREAD_BLOCKS
INLINE bool prefetch(const void* address) { return __builtin_prefetch(address), true; }

// A byte a row, so that the host's compiler turns filters into vector compares.
struct Keep {
  u8 kept[TILE];
  INLINE Keep(u32 rows) {
    __builtin_memset(kept, 1, TILE);
    if (rows < TILE) __builtin_memset(kept + rows, 0, TILE - rows);
  }
  INLINE bool has(u32 j) const { return kept[j]; }
  INLINE void narrow(u32 j, bool wanted) { kept[j] &= wanted; }
  INLINE bool any() const { u8 some = 0; for (u32 j = 0; j < TILE; j++) some |= kept[j]; return some; }
  INLINE bool all() const { u8 every = 1; for (u32 j = 0; j < TILE; j++) every &= kept[j]; return every; }
  INLINE u32 count() const { u32 n = 0; for (u32 j = 0; j < TILE; j++) n += kept[j]; return n; }
};

// The positions of the bits that are set in each byte, lowest first.
constexpr struct SetBits {
  u64 of[256] = {};
  constexpr SetBits() { for (u32 byte = 1; byte < 256; byte++) of[byte] = of[byte & (byte - 1)] << 8 | __builtin_ctz(byte); }
} SET_BITS;

// The list is made eight rows at a time, with no branch.
struct KeptRows {
  u8 row[TILE];
  u32 count = 0, at = 0;
  INLINE KeptRows(const Keep& keep) {
    constexpr u64 ONES = 0x0101010101010101ull;
    for (u64 j = 0; j < TILE; j += 8) {
      u64 eight;
      __builtin_memcpy(&eight, keep.kept + j, 8);
      const u64 rows = SET_BITS.of[eight * 0x0102040810204080ull >> 56] + j * ONES;
      __builtin_memcpy(row + count, &rows, 8);
      count += eight * ONES >> 56;
    }
  }
  INLINE bool more() const { return at < count; }
  INLINE u32 take() { return row[at++]; }
};

// A whole tile gets a loop that vectorises, and any other a list of its rows, so that neither branches on a row.
template <class Body> INLINE void each_kept_unrolled(Keep keep, Body body) {
  if (keep.all()) for (u32 j = 0; j < TILE; j++) body(j);
  else for (KeptRows rows(keep); rows.more();) body(rows.take());
}

// The hardware does not foresee reads of a few rows in each tile, and each stage would wait for memory once a tile.
template <class T> INLINE const T* load_tile(const T* column, u32 first) {
  constexpr u32 TILES_AHEAD = 2, LINE_BYTES = 64;
  const u8* ahead = (const u8*)(column + first + TILES_AHEAD * TILE);
  for (u32 byte = 0; byte < TILE * sizeof(T); byte += LINE_BYTES) prefetch(ahead + byte);
  return column + first;
}
#else
INLINE bool prefetch(const void*) { return true; }

struct Keep {
  u32 kept;
  INLINE Keep(u32 rows) : kept(rows < TILE ? (1u << rows) - 1 : (1u << TILE) - 1) {}
  INLINE bool has(u32 j) const { return kept >> j & 1; }
  INLINE void narrow(u32 j, bool wanted) { if (!wanted) kept &= ~(1u << j); }
  INLINE bool any() const { return kept; }
  INLINE u32 count() const { return __popc(kept); }
};

struct KeptRows {
  u32 left;
  INLINE KeptRows(const Keep& keep) : left(keep.kept) {}
  INLINE bool more() const { return left; }
  INLINE u32 take() { u32 j = __ffs(left) - 1; left &= left - 1; return j; }
};

template <class Body> INLINE void each_kept_unrolled(Keep keep, Body body) {
  UNROLL for (u32 j = 0; j < TILE; j++) if (keep.has(j)) body(j);
}

// A tile in registers. It is copied as whole words, which makes the loads up to 16 bytes wide.
template <class T> struct alignas(sizeof(T) * TILE > 16 ? 16 : sizeof(T) * TILE) Tile {
  T value[TILE];
  INLINE T operator[](u32 j) const { return value[j]; }
};
template <> struct alignas(8) Tile<u8> {
  u32 word[TILE / 4];
  INLINE u32 operator[](u32 j) const { return word[j / 4] >> j % 4 * 8 & 0xFF; }
};
template <> struct alignas(16) Tile<u16> {
  u32 word[TILE / 2];
  INLINE u32 operator[](u32 j) const { return word[j / 2] >> j % 2 * 16 & 0xFFFF; }
};

template <class T> INLINE Tile<T> load_tile(const T* column, u32 first) { return *(const Tile<T>*)(column + first); }
#endif

// Every row of the tile, unrolled: for short programs, over tiles in registers.
#define EACH_ROW(j) UNROLL for (u32 j = 0; j < TILE; j++)
// Only the kept rows, in a real loop: for long programs, which then compile once and read only what they reach.
#define EACH_KEPT(j, keep) for (KeptRows j##s(keep); j##s.more();) if (const u32 j = j##s.take(); true)

// A thread's tiles. `tiles` is a multiple of the warp size, so the lanes of a warp leave the loop together.
struct Tiles {
  const u32* zones;
  u32 rows, tile, end, stride;
  Watch watch;
#ifdef ONE_THREAD_BLOCKS
  // Cores take morsels of tiles as they come for them, so that a slow or busy one does not hold up the rest.
  static constexpr u32 MORSELS_A_CORE = 32, FEWEST_TILES = 16;
  u32 all_tiles, morsel_tiles;

  INLINE void take_morsel() {
    const u64 start = (u64)atomicAdd(running->morsels_taken, 1u) * morsel_tiles;
    tile = lesser<u64>(start, all_tiles), end = lesser<u64>(start + morsel_tiles, all_tiles);
  }
#endif

  // `counted` is the true number of rows where an earlier kernel wrote them. `zones` lists those worth reading.
  INLINE Tiles(Stop stop, u32 tiles, u32 capacity, const u32* counted, const u32* zones) : zones(zones), watch(stop) {
    rows = counted ? lesser(*counted, capacity) : capacity;
    if (counted) tiles = lesser(tiles, (rows + ROW_PADDING - 1) / ROW_PADDING * (ROW_PADDING / TILE));
#ifdef ONE_THREAD_BLOCKS
    all_tiles = tiles, morsel_tiles = greater(tiles / (MORSELS_A_CORE * gridDim.x), FEWEST_TILES);
    take_morsel();
#else
    tile = blockIdx.x * blockDim.x + threadIdx.x, end = tiles, stride = gridDim.x * blockDim.x;
#endif
  }
  INLINE bool more() const { return tile < end; }
#ifdef ONE_THREAD_BLOCKS
  INLINE bool starts_morsel() const { return tile % morsel_tiles == 0; }
  INLINE void advance() {
    if (++tile == end) take_morsel();
    watch.count(Watch::TILE_TURNS);
  }
#else
  INLINE bool starts_morsel() const { return false; }
  INLINE void advance() { tile += stride, watch.count(Watch::TILE_TURNS); }
#endif
  // The next link of a join's chain, which may be as long as a table.
  INLINE u32 follow(const u32* links, u32 link) { watch.count(1); return links[link - 1]; }
  INLINE u32 first() const { return zones ? zones[tile / ZONE_TILES] * ZONE_ROWS + tile % ZONE_TILES * TILE : tile * TILE; }
  INLINE Keep rows_from(u32 first) const { return Keep(first < rows ? rows - first : 0); }
};
