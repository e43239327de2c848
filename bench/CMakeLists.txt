if(FUSESERVE_WITH_CUDA)
  add_executable(fuseserve-tune EXCLUDE_FROM_ALL
    tune/convolution.cc tune/linear.cc tune/main.cc tune/softmax.cc tune/timing.cu)
  set_target_properties(fuseserve-tune PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(fuseserve-tune PRIVATE fuseserve_kernels)
endif()

add_executable(fuseserve-echo EXCLUDE_FROM_ALL echo/main.cc)
target_link_libraries(fuseserve-echo PRIVATE fuseserve_proto)
target_link_directories(fuseserve-echo PRIVATE $<TARGET_FILE_DIR:gRPC::grpc++>)
