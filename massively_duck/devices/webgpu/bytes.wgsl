// Fills and conversions at any byte, which WebGPU's own commands cannot address. A thread makes one word of `T`.
// Each array is reached from the word in which it starts.

// Writes those bytes of a word that lie among the target's `nbytes`. No other kernel runs meanwhile.
fn write_within__A(word: u32, x: u32, nbytes: u32) {
  let at = 4u * word - (a.target0.x & 3u);
  if (at < nbytes && nbytes - at >= 4u) {
    store32__A(word, x);
    return;
  }
  var mask = 0u;
  for (var b = 0u; b < 4u; b++) {
    if (at + b < nbytes) { mask |= 0xFFu << (8u * b); }
  }
  store32__A(word, (x & mask) | (load32__A(word) & ~mask));
}

fn fill__K(group: u32, groups: u32) {
  let end = min(a.end_tile * a.line_words, a.words);
  for (var word = a.first_tile * a.line_words + group * THREADS + thread; word < end; word += groups * THREADS) {
    write_within__T(word, a.pattern, a.nbytes);
  }
}

// The same for whole lines of an aligned array, 16 bytes at a time.
fn fill_lines__K(group: u32, groups: u32) {
  let quads = a.line_words / 4u;
  for (var i = a.first_tile * quads + group * THREADS + thread; i < a.end_tile * quads; i += groups * THREADS) {
    store_quad__T(i, vec4(a.pattern));
  }
}

fn recoded__K(row: u32) -> u64 {
  let start = a.source.x & 3u;
  var x: u64;
  switch a.source_width {
    case 1u: { x = u64(load8__S(start + row)); }
    case 2u: { x = u64(load16__S(start / 2u + row)); }
    case 4u: { x = u64(load32__S(row)); }
    default: { x = load64__S(row); }
  }
  if (a.table_rows != 0u) { x = u64(load32__L(min(low32(x), a.table_rows - 1u))); }
  if (a.has_nulls != 0u && load8__N((a.nulls.x & 3u) + row) != 0u) { return 0lu; }
  return x * a.multiply + a.add;
}

fn recode__K(group: u32, groups: u32) {
  let width = a.target_width;
  let nbytes = a.rows * width;
  for (var word = a.first_tile + group * THREADS + thread; word < a.end_tile; word += groups * THREADS) {
    var x = 0u;
    for (var b = 0u; b < 4u; b += width) {
      let at = 4u * word + b - (a.target0.x & 3u);
      if (at < nbytes) {
        let part = low32(recoded__K(at / width) >> (at % width * 8u));
        x |= (part & (0xFFFFFFFFu >> (32u - 8u * min(width, 4u)))) << (8u * b);
      }
    }
    write_within__T(word, x, nbytes);
  }
}
