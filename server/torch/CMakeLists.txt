# The parts that need no torch, so that their tests build in seconds.
if(NOT SKBUILD)
  add_library(fuseserve_torch_rules STATIC
    executors/graph_policy.cc
    formats/exported/document.cc
    formats/file_kind.cc
    formats/package/compiled_inputs.cc
    formats/tree_spec.cc
    guards/input_ranges.cc
    program/model_options.cc
    program/naming.cc)
  target_link_libraries(fuseserve_torch_rules PUBLIC fuseserve_api PRIVATE simdjson::simdjson)
endif()

# Each of the next libraries is one layer and one unity unit, and includes only those before it.
add_library(fuseserve_torch_program STATIC
  program/arguments.cc
  program/probes.cc
  program/results.cc
  program/samples.cc
  program/tensors.cc
  runtime/cudnn.cc
  runtime/devices.cc
  runtime/errors.cc
  runtime/op_libraries.cc
  runtime/torchvision.cc
  runtime/warnings.cc
  verify/compare.cc
  verify/verify.cc
  verify/weight_watch.cc)
target_link_libraries(fuseserve_torch_program PUBLIC fuseserve_torch_rules fuseserve::torch)

add_library(fuseserve_torch_guards STATIC
  guards/check.cc
  guards/guarded_ops.cc
  guards/ranged_program.cc
  guards/scalar_division.cc
  guards/scope.cc)
target_link_libraries(fuseserve_torch_guards PUBLIC fuseserve_torch_program fuseserve_fusion)
if(FUSESERVE_WITH_CUDA)
  add_library(fuseserve_guard_kernels STATIC guards/cuda/kernels.cu)
  set_target_properties(fuseserve_guard_kernels PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(fuseserve_guard_kernels PUBLIC CUDA::cudart)
  target_sources(fuseserve_torch_guards PRIVATE guards/cuda/fault_watch.cc)
  target_link_libraries(fuseserve_torch_guards PRIVATE fuseserve_guard_kernels)
endif()

add_library(fuseserve_torch_graph STATIC
  facts/learn.cc
  facts/padding.cc
  facts/rows.cc
  facts/sampler.cc
  facts/sizes.cc
  facts/study.cc
  facts/subject.cc
  facts/tolerances.cc
  graph/analysis.cc
  graph/folds.cc
  graph/graph_program.cc
  graph/input_uses.cc
  graph/markers.cc
  graph/normalise.cc
  graph/own_state.cc
  graph/retarget.cc
  graph/rewrite.cc
  graph/run_scope.cc
  graph/writes.cc)
target_link_libraries(fuseserve_torch_graph PUBLIC fuseserve_torch_guards)

# For `fuseserve.export_model`. The wheel needs nothing after it.
add_library(fuseserve_facts SHARED tools/facts_binding.cc)
target_compile_options(fuseserve_facts PRIVATE -O1)
target_link_libraries(fuseserve_facts PRIVATE fuseserve_torch_graph)
target_link_options(fuseserve_facts PRIVATE LINKER:--as-needed LINKER:--no-undefined)
if(SKBUILD)
  return()
endif()

add_library(fuseserve_torch_formats STATIC
  formats/exported/control_flow.cc
  formats/exported/export_file.cc
  formats/exported/exported_reader.cc
  formats/exported/formula.cc
  formats/exported/interface.cc
  formats/exported/operators.cc
  formats/exported/scope.cc
  formats/exported/size_rules.cc
  formats/exported/traced_forms.cc
  formats/exported/translate.cc
  formats/formats.cc
  formats/package/leftovers.cc
  formats/package/package.cc
  formats/package/package_file.cc
  formats/script/script_file.cc
  formats/script/script_reader.cc)
target_link_libraries(fuseserve_torch_formats PUBLIC fuseserve_torch_graph)

add_library(fuseserve_torch STATIC
  backend.cc
  load.cc
  executors/direct_run.cc
  executors/host_executor.cc
  executors/token_run.cc
  packed/packed_program.cc
  packed/prepare_packed.cc
  pipeline/optimiser.cc
  pipeline/pointwise.cc
  pipeline/prepare.cc
  tools/facts_text.cc
  tools/inspect.cc
  tools/op_times.cc
  tools/sample_files.cc
  tools/write_config.cc)
if(FUSESERVE_WITH_CUDA)
  target_sources(fuseserve_torch PRIVATE
    executors/cuda/captured_graph.cc
    executors/cuda/gpu_executor.cc
    executors/cuda/graph_cache.cc
    executors/cuda/graph_runner.cc
    executors/cuda/lane.cc
    executors/cuda/shape_graph.cc
    executors/cuda/stream.cc)
endif()
target_link_libraries(fuseserve_torch
  PUBLIC fuseserve_api
  PRIVATE fuseserve_torch_formats)
# Nothing refers to these by symbol, so the linker must be told to keep them. Packages and users'
# op libraries name libtorch.so without saying where it is.
target_link_libraries(fuseserve_torch PRIVATE
  "-Wl,--push-state,--no-as-needed" fuseserve_ops ${FUSESERVE_TORCH_DIR}/lib/libtorch.so
  "-Wl,--pop-state")

if(BUILD_TESTING)
  add_library(fuseserve_executor_binding MODULE tools/python_binding.cc)
  target_compile_options(fuseserve_executor_binding PRIVATE -O1)
  # It takes what the two share from the first, or one process would register their ops twice.
  target_link_libraries(fuseserve_executor_binding
    PRIVATE fuseserve_facts fuseserve_torch fuseserve::torch)
  target_link_options(fuseserve_executor_binding PRIVATE LINKER:--as-needed LINKER:--no-undefined)
endif()
