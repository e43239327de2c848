add_library(fuseserve_ops SHARED
  autocast.cc
  ops.cc
  schemas.cc
  bias_relu/op.cc
  linear/autograd.cc
  linear/op.cc
  softmax/op.cc
  softplus/op.cc)
target_link_libraries(fuseserve_ops PRIVATE fuseserve::torch)
target_link_options(fuseserve_ops PRIVATE LINKER:--no-undefined)
