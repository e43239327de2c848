# Defines fuseserve::torch from the libtorch inside a Python's torch package.
#
# torch's include folder holds its own protobuf and fmt, which shadow ours. Link this target
# PRIVATE, and never into a target that includes gRPC, Protobuf or spdlog.

set(FUSESERVE_PYTHON ${PROJECT_SOURCE_DIR}/.venv/bin/python CACHE FILEPATH
    "The Python whose torch the build uses")

# Sets `result` to the folder of a Python package, without importing it.
function(fuseserve_find_python_package package result)
  execute_process(
    COMMAND ${FUSESERVE_PYTHON} -c
      "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${FUSESERVE_PYTHON} has no package '${package}'; run scripts/setup")
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

set(FUSESERVE_TORCH_DIR "" CACHE PATH "A libtorch folder to use in place of that Python's")
if(NOT FUSESERVE_TORCH_DIR)
  fuseserve_find_python_package(torch FUSESERVE_TORCH_DIR)
endif()
set(torch_lib ${FUSESERVE_TORCH_DIR}/lib)

add_library(fuseserve::torch INTERFACE IMPORTED GLOBAL)
target_include_directories(fuseserve::torch INTERFACE
  ${FUSESERVE_TORCH_DIR}/include ${FUSESERVE_TORCH_DIR}/include/torch/csrc/api/include)
target_link_libraries(fuseserve::torch INTERFACE
  ${torch_lib}/libtorch_cpu.so ${torch_lib}/libc10.so)

if(FUSESERVE_WITH_CUDA)
  if(NOT EXISTS ${torch_lib}/libtorch_cuda.so)
    message(FATAL_ERROR "${FUSESERVE_TORCH_DIR} has no CUDA support; pass -DFUSESERVE_CUDA=OFF")
  endif()
  # libtorch_cuda registers its kernels from static initialisers, so the linker must keep it.
  target_link_libraries(fuseserve::torch INTERFACE
    "-Wl,--push-state,--no-as-needed,${torch_lib}/libtorch_cuda.so,--pop-state"
    ${torch_lib}/libc10_cuda.so CUDA::cudart)
  # One process must hold one CUDA runtime and cuBLAS: prefer those that torch was installed with.
  get_filename_component(wheel_cuda_lib
    ${FUSESERVE_TORCH_DIR}/../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib ABSOLUTE)
  if(EXISTS ${wheel_cuda_lib})
    list(APPEND CMAKE_BUILD_RPATH ${wheel_cuda_lib})
  endif()
  # Or the linker would check libtorch against a system NCCL or cuDNN, which may be too old.
  file(GLOB wheel_libs ${FUSESERVE_TORCH_DIR}/../nvidia/*/lib)
  list(TRANSFORM wheel_libs PREPEND -Wl,-rpath-link,)
  target_link_libraries(fuseserve::torch INTERFACE ${wheel_libs})
endif()
