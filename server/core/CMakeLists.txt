find_package(simdjson CONFIG REQUIRED GLOBAL)
find_package(spdlog CONFIG REQUIRED GLOBAL)

# Its headers need only the standard library, so torch code can include them.
add_library(fuseserve_core STATIC
  classification.cc
  data_type.cc
  elements.cc
  log.cc
  model_spec.cc
  tensor.cc
  text.cc
  thread_pool.cc
  validation.cc)
# An object of its own, so that the tests' binding can link another log in its place.
set_source_files_properties(log.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(fuseserve_core PUBLIC Threads::Threads PRIVATE spdlog::spdlog)
# conda-forge's spdlog needs the libstdc++ beside it, which may be newer than the compiler's.
target_link_directories(fuseserve_core PUBLIC $<TARGET_FILE_DIR:spdlog::spdlog>)

# Apart from the rest, which needs no Protobuf.
add_library(fuseserve_parse_json STATIC parse_json.cc)
target_link_libraries(fuseserve_parse_json
  PUBLIC fuseserve_core PRIVATE protobuf::libprotobuf simdjson::simdjson)
