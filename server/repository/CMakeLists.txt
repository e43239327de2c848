find_package(OpenSSL REQUIRED)

# A serving model version. It needs no Protobuf, so it can run under ThreadSanitizer.
add_library(fuseserve_model STATIC
  catalog.cc
  model.cc
  statistics.cc
  version_plan.cc)
target_link_libraries(fuseserve_model PUBLIC fuseserve_batching)

add_library(fuseserve_repository STATIC
  config/checksum.cc
  config/pad_parameters.cc
  config/parse.cc
  config/scheduling.cc
  config/support.cc
  config/tensors.cc
  config/warmup.cc
  controller.cc
  files.cc
  layout.cc
  model_source.cc
  repository.cc)
target_link_libraries(fuseserve_repository
  PUBLIC fuseserve_model fuseserve_config_proto PRIVATE fuseserve_parse_json OpenSSL::Crypto)
# It runs only at load, so compile time matters more than its speed.
target_compile_options(fuseserve_repository PRIVATE -O1)
