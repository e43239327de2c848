add_library(fuseserve_batching STATIC
  batch_queue.cc
  batcher.cc
  join.cc
  padding.cc
  splitter.cc)
target_link_libraries(fuseserve_batching PUBLIC fuseserve_core)
