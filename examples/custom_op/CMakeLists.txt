# Copy this folder to start a library of your own. Build it with the Python whose torch the server
# was built with:
#   cmake -S . -B build -DPython3_EXECUTABLE=/path/to/fuseserve/.venv/bin/python
#   cmake --build build
cmake_minimum_required(VERSION 3.19)
project(example_ops LANGUAGES CXX)

if(NOT TORCH_DIR)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python3_EXECUTABLE} -c
      "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()

add_library(fuseserve_example_ops SHARED soft_clip.cc)
target_compile_features(fuseserve_example_ops PRIVATE cxx_std_20)
target_include_directories(fuseserve_example_ops SYSTEM PRIVATE ${TORCH_DIR}/include)
target_link_libraries(fuseserve_example_ops PRIVATE
  ${TORCH_DIR}/lib/libtorch_cpu.so ${TORCH_DIR}/lib/libc10.so)
