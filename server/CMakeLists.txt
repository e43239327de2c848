add_subdirectory(core)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/torch/CMakeLists.txt)
  add_subdirectory(torch)
endif()
