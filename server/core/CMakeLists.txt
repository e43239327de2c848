find_package(spdlog CONFIG REQUIRED)

# Its headers need only the standard library, so torch code can include them.
add_library(fuseserve_core STATIC
  data_type.cc
  log.cc
  tensor.cc
  text.cc)
target_link_libraries(fuseserve_core PUBLIC Threads::Threads PRIVATE spdlog::spdlog)
