add_library(fuseserve_grpc STATIC
  grpc_endpoint.cc
  infer_stream.cc
  reply.cc
  unary_infer.cc)
target_link_libraries(fuseserve_grpc
  PUBLIC fuseserve_service PRIVATE fuseserve_proto gRPC::grpc++_reflection)
