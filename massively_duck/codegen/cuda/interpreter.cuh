// What the interpreter's generated cases are written in. A register holds one value for each row of a thread's tile, so
// an instruction is decoded once for all of them. Branches are masks, and a warp jumps only when all its lanes agree.

struct alignas(16) Instruction { u32 op, target, a[6]; };

INLINE bool in_any_lane(bool holds) {
#ifdef __CUDACC__
  return __any_sync(ALL_LANES, holds);
#else
  return warp_sum<u32>(holds);
#endif
}

#ifdef ONE_THREAD_BLOCKS
constexpr u32 LOCAL_BYTES = 16;

// The rows that instructions act on, also as a list.
struct Active {
  Keep keep;
  KeptRows rows;
  INLINE Active(Keep keep) : keep(keep), rows(keep) {}
  INLINE bool any() const { return rows.count; }
};

// A function for each case: a compiler's time grows faster than a function's length.
#define CASE(...) \
  [](const Instruction& i, const Active& active, u8* file, const u8* data, u32 first, u64& next, Tiles& tiles) \
      __noinline__ { __VA_ARGS__ }(i, active, file, data, first, next, tiles);
#define IN(T, name, at) const T* __restrict__ name = (const T*)(file + (at))
#define OUT(T, is_kept) T* __restrict__ t = (T*)(file + i.target)
#define ACTIVE_ROWS for (u32 k = 0, j; k < active.rows.count && (j = active.rows.row[k], true); k++)
#define GUARDED_ROWS(...) ACTIVE_ROWS __VA_ARGS__
#define HEAVY_ROWS(...) ACTIVE_ROWS __VA_ARGS__
// Vector instructions over a whole tile beat a list of more than a few of its rows.
#define PURE_ROWS(...) \
  if (active.rows.count > TILE / 8) for (u32 j = 0; j < TILE; j++) __VA_ARGS__; else ACTIVE_ROWS __VA_ARGS__
#else
// The registers of a program that needs more lie in device memory.
constexpr u32 LOCAL_BYTES = 2048;

struct Active {
  Keep keep;
  INLINE Active(Keep keep) : keep(keep) {}
  INLINE bool any() const { return keep.any(); }
};

// A register's rows, copied as a whole so that all their loads are in flight together.
template <class T> struct alignas(sizeof(T) * TILE > 16 ? 16 : sizeof(T) * TILE) Rows {
  T value[TILE];
  INLINE T& operator[](u32 j) { return value[j]; }
};
template <class T> struct Written : Rows<T> {
  Rows<T>* home;
  INLINE Written(u8* at, bool is_kept) : Rows<T>{}, home((Rows<T>*)at) { if (is_kept) (Rows<T>&)*this = *home; }
  INLINE ~Written() { *home = *this; }
};

#define CASE(...) { __VA_ARGS__ }
#define IN(T, name, at) Rows<T> name = *(const Rows<T>*)(file + (at))
#define OUT(T, is_kept) Written<T> t(file + i.target, is_kept)
#define PURE_ROWS(...) EACH_ROW(j) __VA_ARGS__
#define GUARDED_ROWS(...) EACH_ROW(j) if (active.keep.has(j)) __VA_ARGS__
#define HEAVY_ROWS(...) EACH_KEPT(j, active.keep) __VA_ARGS__
#endif

#define IN_PLACE(T, name, at) T* name = (T*)(file + (at))
#define UNIFORM(T, at) (*(T const*)(data + (at)))

// Groups whose words are not known until the program is. With no `copies` they are merged in device memory.
// With a copy for each thread, no update is atomic.
struct AnyGroups {
  Groups groups;
  u32 copies;

  INLINE u64* word(u32 slot, u32 w, u32 copy) const { return shared_memory() + (w * groups.slots + slot) * copies + copy; }

  template <Op op> INLINE void merge_into(u32 slot, u32 w, u64 x) const {
    if (!copies) return merge_atomically(op, groups.at(slot, w), x);
    u64* at = word(slot, w, threadIdx.x & (copies - 1));
    if (copies == THREADS) *at = merged(op, *at, x);
    else merge_in_shared(op, at, x);
  }

  template <Op op> INLINE void add(const Active& active, u8* file, const Instruction& i) const {
    IN(u32, slots, i.a[0]);
    IN(u64, values, i.a[1]);
    const u32 w = i.a[2];
    if (groups.slots > 1 && copies == THREADS) {
      GUARDED_ROWS(merge_into<op>(slots[j], w, values[j]));
      return;
    }
    u32 slot = NONE;
    u64 run = 0;
    GUARDED_ROWS({
      if (slots[j] != slot && slot != NONE) merge_into<op>(slot, w, run), run = 0;
      slot = slots[j], run = merged(op, run, values[j]);
    });
    if (slot != NONE) merge_into<op>(slot, w, run);
  }

  INLINE void flush(Op op, u32 w) const {
    if (!copies) return;
    __syncthreads();
    NO_UNROLL for (u32 slot = threadIdx.x / WARP; slot < groups.slots; slot += THREADS / WARP) {
      u64 total = 0;
      NO_UNROLL for (u32 copy = lane(); copy < copies; copy += WARP) total = merged(op, total, *word(slot, w, copy));
      total = merged_across_warp(op, total);
      if (!lane()) merge_atomically(op, groups.at(slot, w), total);
    }
  }
};

// The instructions that are not generated, in the order of `opcodes.CONTROL`. A jump's target counts instructions.
enum Control { END, JUMP, NEXT_TILE, NARROW, SAVE, RESTORE, RESERVE, OPEN_GROUPS, ACCUMULATE, FLUSH };

// A program is its scan's four arguments, its other arguments and literals, and from `code` on its instructions.
#define INTERPRETER_HEAD \
  alignas(16) u8 local[LOCAL_BYTES]; \
  u8* const file = a.registers ? a.registers + (blockIdx.x * (u64)THREADS + threadIdx.x) * a.register_bytes : local; \
  const u8* const data = a.program; \
  const Instruction *const code = (const Instruction*)(data + a.code), *at = code; \
  Tiles tiles(stop, UNIFORM(u32, 0) / TILE, UNIFORM(u32, 16), UNIFORM(u32*, 32), UNIFORM(u32*, 48)); \
  AnyGroups groups = {}; \
  Active active(Keep(1)); \
  u32 first = 0; \
  u64 next = 0

#define CONTROL_CASES \
  case END: return; \
  case JUMP: at = code + i.target; continue; \
  case NEXT_TILE: \
    if (!tiles.more()) { active = Active(Keep(1)), at = code + i.target; continue; } \
    first = tiles.first(), active = Active(tiles.rows_from(first)), tiles.advance(); \
    continue; \
  case NARROW: { \
    IN(u8, holds, i.a[0]); \
    Keep keep = active.keep; \
    EACH_ROW(j) keep.narrow(j, holds[j] & 1); \
    active = Active(keep); \
    if (!in_any_lane(active.any())) at = code + i.target; \
    continue; \
  } \
  case SAVE: *(Keep*)(file + i.target) = active.keep; continue; \
  case RESTORE: active = Active(*(Keep*)(file + i.a[0])); continue; \
  case RESERVE: next = reserve(UNIFORM(u64*, i.a[0]), active.keep.count()); continue; \
  case OPEN_GROUPS: \
    groups = {{UNIFORM(u64*, i.a[0]) + i.a[1], UNIFORM(u32, i.a[2]), i.a[3]}, i.a[4]}; \
    clear_shared(shared_memory(), groups.groups.slots * i.a[5] * groups.copies); \
    continue; \
  case ACCUMULATE: \
    switch (i.a[3]) { \
      case ADD: groups.add<ADD>(active, file, i); break; \
      case FLOAT_ADD: groups.add<FLOAT_ADD>(active, file, i); break; \
      case MAX: groups.add<MAX>(active, file, i); break; \
      case OR: groups.add<OR>(active, file, i); break; \
      default: groups.add<XOR>(active, file, i); \
    } \
    continue; \
  case FLUSH: groups.flush((Op)i.a[1], i.a[0]); continue
