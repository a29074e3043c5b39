// Keys that lie in runs: a thread reduces each segment of its tile in registers and writes it once.
#ifdef ONE_THREAD_BLOCKS
// A morsel shares only its first and last groups with others, so the rest are written with no atomics, and with no
// branch on where a run ends. `finish` must be called between morsels.
template <class State> struct Segments {
  Groups groups;
  State run = {}, first = {};
  u32 slot = NONE, first_slot = NONE;
  u64* const unused = shared_memory();
  INLINE Segments(Groups groups, u32) : groups(groups) {}

  INLINE void add(u32 next, const State& state) {
    if (__builtin_expect(slot == NONE || next == first_slot, 0)) return slot = first_slot = next, merge(first, state);
    if (__builtin_expect(slot == first_slot, 0)) slot = next;
    // A run is written once the next has begun. Until then its words go to `unused`.
    const u64 goes_on = -(u64)(next == slot);
    u64* const into = (u64*)((u64)unused & goes_on | (u64)groups.at(slot, 0) & ~goes_on);
    EACH_WORD(w, State) {
      into[w] = run.word[w];
      run.word[w] = merged(State::op(w), run.word[w] & goes_on, state.word[w]);
    }
    slot = next;
  }

  INLINE void finish() {
    if (slot == NONE) return;
    EACH_WORD(w, State) merge_atomically(State::op(w), groups.at(first_slot, w), first.word[w]);
    EACH_WORD(w, State) merge_atomically(State::op(w), groups.at(slot, w), run.word[w]);
    run = first = {}, slot = first_slot = NONE;
  }
};
#else
// Neighbouring threads write neighbouring groups, and no key can be hot for longer than its run, so there is no cache.
template <class State> struct DirectGroups {
  Groups groups;
  INLINE DirectGroups(Groups groups, u32) : groups(groups) {}
  INLINE void add(u32 slot, const State& state) {
    EACH_WORD(w, State) merge_atomically(State::op(w), groups.at(slot, w), state.word[w]);
  }
  INLINE void finish() {}
};

template <class State> using Segments = Runs<State, DirectGroups<State>>;
#endif
