// The sizes of a sum's finite terms, by their upper 32 bits. See magnitudes.cuh.

var<private> measures__S: vec3<u32>;  // The greatest positive term, the greatest negative one, and minus the least.

@if(last_bits) fn grain__S(size: u64) -> u32 { return high32(subtract_f64(size, size & (size - 1lu))); }
fn grain__S(size: u64) -> u32 { return high32(size); }

fn measure_term__S(live: bool, term: u64) {
  let upper = high32(fabs_f64(term));
  let found = vec3(select(upper, 0u, term >= SIGN), select(0u, upper, term >= SIGN), 0u - grain__S(fabs_f64(term)));
  measures__S = max(measures__S, select(vec3(0u), found, live & is_finite_f64(term)));
}

var<workgroup> shared_measures__S: array<atomic<u32>, 3>;

@if(measures) fn finish__S() {
  atomicMax(&shared_measures__S[0], measures__S.x);
  atomicMax(&shared_measures__S[1], measures__S.y);
  atomicMax(&shared_measures__S[2], measures__S.z);
  workgroupBarrier();
  if (thread < 3u) { max_low__A(thread, atomicLoad(&shared_measures__S[thread])); }
}

fn has_cancelled__A(sum: u64, share: u64) -> bool {
  let opposed = u64(min(low32(load64__A(0u)), low32(load64__A(1u)))) << 32u;
  let bound = multiply_f64(opposed, share);
  let near_overflow = 0x7DCE94C85C298C4Clu;  // 1e298
  return (less_f64(fabs_f64(sum), bound) & less_f64((0lu - load64__A(2u)) << 32u, bound)) | (opposed > near_overflow);
}
