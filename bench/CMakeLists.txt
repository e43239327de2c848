if(FUSESERVE_WITH_CUDA)
  add_executable(fuseserve-tune EXCLUDE_FROM_ALL tune/linear.cc tune/main.cc tune/softmax.cc tune/timing.cu)
  target_link_libraries(fuseserve-tune PRIVATE fuseserve_kernels)
endif()
