# The pass names the ops by their schemas, so it does not link the library that defines them.
add_library(fuseserve_fusion STATIC
  fuse.cc
  ir.cc
  left_alone.cc
  match.cc
  rule.cc
  analysis/aliases.cc
  analysis/op_kinds.cc
  analysis/op_shapes.cc
  analysis/op_types.cc
  analysis/shapes.cc
  packed/body.cc
  packed/masks.cc
  packed/pack.cc
  packed/probes.cc
  packed/reads.cc
  packed/region.cc
  packed/slice.cc
  packed/subject.cc
  packed/token_wise.cc
  passes/half_norms.cc
  passes/gemm_weights.cc
  passes/half_weights.cc
  passes/in_place.cc
  passes/open_layers.cc
  passes/siblings.cc
  rules/activations.cc
  rules/attention.cc
  rules/convolution.cc
  rules/elementwise.cc
  rules/linear.cc
  rules/linear_forms.cc
  rules/linear_match.cc
  rules/norms.cc
  rules/operands.cc
  rules/rotary.cc
  rules/scores.cc
  rules/tables.cc
  simplify/arithmetic.cc
  simplify/identity.cc
  simplify/masks.cc
  simplify/simplify.cc
  simplify/views.cc)
target_link_libraries(fuseserve_fusion PRIVATE fuseserve::torch)
# It runs once for each model. Not -O0: the linker could pick its copies of torch's inline
# functions for the code that runs on every request.
target_compile_options(fuseserve_fusion PRIVATE -O1)
