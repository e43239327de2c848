# A project of someone else's, which test_install.py builds against an installed prefix.
cmake_minimum_required(VERSION 3.19)
project(consumer LANGUAGES CXX)

find_package(fuseserve 0.1 REQUIRED COMPONENTS client ops)

add_executable(uses_client ../../client/library_example.cc)
target_link_libraries(uses_client PRIVATE fuseserve::client)

add_executable(uses_ops uses_ops.cc)
target_link_libraries(uses_ops PRIVATE fuseserve::ops)
