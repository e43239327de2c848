#pragma once

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/byte_buffer.h>

#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "client/client.h"
#include "proto/grpc_service.grpc.pb.h"

namespace fuseserve::client {

using Stub = inference::GRPCInferenceService::Stub;

// One inference call. It must outlive the completion of the call.
struct InferCall {
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  grpc::ByteBuffer reply;
  grpc::Status status;
};

// One TCP connection, shared with no other Connection, so that several carry more than one.
class Connection {
 public:
  template <typename Request, typename Response>
  using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

  explicit Connection(ConnectionOptions options);

  const ConnectionOptions& options() const { return options_; }

  template <typename Request, typename Response>
  grpc::Status TryCall(Method<Request, Response> method, const Request& request,
                       Response& response) const {
    grpc::ClientContext context;
    Prepare(context);
    const std::stop_callback cancel(options_.stop, [&context] { context.TryCancel(); });
    return (stub_.get()->*method)(&context, request, &response);
  }

  template <typename Request, typename Response>
  Response Call(Method<Request, Response> method, const Request& request) const {
    Response response;
    Check(TryCall(method, request, response));
    return response;
  }

  // Sends an encoded ModelInferRequest. `queue` yields `tag` when `call` has its status and reply.
  void StartInfer(const grpc::ByteBuffer& request, InferCall& call, grpc::CompletionQueue& queue,
                  void* tag) const;

  // The same, blocking. Returns the encoded reply, or throws.
  grpc::ByteBuffer Infer(const grpc::ByteBuffer& request) const;

  // Throws unless the status is OK.
  void Check(const grpc::Status& status) const;

 private:
  void Prepare(grpc::ClientContext& context) const;

  ConnectionOptions options_;
  std::unique_ptr<Stub> stub_;
  std::unique_ptr<grpc::GenericStub> generic_stub_;
};

// Such as "NOT_FOUND".
std::string_view StatusCodeName(grpc::StatusCode code);

}  // namespace fuseserve::client
