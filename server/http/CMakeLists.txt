find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
find_path(BOOST_INCLUDE_DIR boost/beast/version.hpp REQUIRED)

add_library(fuseserve_json_text STATIC json_text.cc)
target_link_libraries(fuseserve_json_text PUBLIC fuseserve_core)

# HTTP/1.1 itself, which the metrics port uses too.
add_library(fuseserve_http_server STATIC
  channel.cc
  compression.cc
  connection.cc
  http_endpoint.cc
  message.cc)
target_include_directories(fuseserve_http_server SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
target_link_libraries(fuseserve_http_server
  PUBLIC fuseserve_json_text PRIVATE OpenSSL::SSL ZLIB::ZLIB)

# The bodies of inference calls, apart from the rest so that the fuzzer builds quickly.
add_library(fuseserve_http_tensors STATIC infer_reply.cc infer_request.cc)
target_link_libraries(fuseserve_http_tensors
  PUBLIC fuseserve_json_text fuseserve_messages PRIVATE simdjson::simdjson)

# The routes.
add_library(fuseserve_http STATIC control_calls.cc proto_json.cc rest_api.cc)
target_link_libraries(fuseserve_http
  PUBLIC fuseserve_http_server fuseserve_service PRIVATE fuseserve_http_tensors fuseserve_parse_json)
