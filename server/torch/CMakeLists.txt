# The parts that need no torch, so that their tests build in seconds.
add_library(fuseserve_torch_rules STATIC
  compiled_inputs.cc
  file_kind.cc
  model_options.cc
  naming.cc
  tree_spec.cc)
target_link_libraries(fuseserve_torch_rules PUBLIC fuseserve_core PRIVATE simdjson::simdjson)

add_library(fuseserve_torch STATIC
  arguments.cc
  backend.cc
  compare.cc
  describe_script.cc
  devices.cc
  direct_run.cc
  errors.cc
  host_executor.cc
  inspect.cc
  load.cc
  op_libraries.cc
  package.cc
  pointwise.cc
  prepare_script.cc
  results.cc
  samples.cc
  script_file.cc
  script_program.cc
  tensors.cc
  verify.cc
  write_config.cc)
if(FUSESERVE_WITH_CUDA)
  target_sources(fuseserve_torch PRIVATE
    cuda/captured_graph.cc
    cuda/gpu_executor.cc
    cuda/graph_cache.cc
    cuda/lane.cc
    cuda/shape_graph.cc
    cuda/stream.cc)
endif()
target_link_libraries(fuseserve_torch
  PUBLIC fuseserve_core
  PRIVATE fuseserve_torch_rules fuseserve_client_data fuseserve_fusion fuseserve::torch)
# Nothing refers to these by symbol, so the linker must be told to keep them. Packages and users'
# op libraries name libtorch.so without saying where it is.
target_link_libraries(fuseserve_torch PRIVATE
  "-Wl,--push-state,--no-as-needed" fuseserve_ops ${FUSESERVE_TORCH_DIR}/lib/libtorch.so
  "-Wl,--pop-state")

if(BUILD_TESTING)
  add_library(fuseserve_executor_binding MODULE python_binding.cc)
  target_compile_options(fuseserve_executor_binding PRIVATE -O1)
  target_link_libraries(fuseserve_executor_binding PRIVATE fuseserve_torch fuseserve::torch)
  target_link_options(fuseserve_executor_binding PRIVATE LINKER:--as-needed LINKER:--no-undefined)
endif()
