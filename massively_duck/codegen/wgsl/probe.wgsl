// Each round is eight operations, in four chains that do not wait for each other.

fn probe_step(x: u64) -> u64 { return add_f64(multiply_f64(x, a.factor), a.factor); }

fn fp64_probe__A() {
  var x = vec4(f64_of_u64(u64(thread + 1u))) + vec4(0lu, 1lu, 2lu, 3lu);
  for (var i = 0u; i < a.rounds; i++) { x = vec4(probe_step(x.x), probe_step(x.y), probe_step(x.z), probe_step(x.w)); }
  if ((x.x | x.y | x.z | x.w) >= SIGN) { store64__A(0u, x.x); }
}
