fuseserve_add_test(client_test
  SOURCES load_test.cc npy_test.cc split_test.cc
  LIBRARIES fuseserve_client_data)

# test_real_server.py runs this against a server.
add_executable(client_library_example library_example.cc)
target_link_libraries(client_library_example PRIVATE fuseserve::client)
set_target_properties(client_library_example PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/examples)
