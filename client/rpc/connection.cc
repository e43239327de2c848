#include "client/rpc/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <array>

#include "client/fail.h"

namespace fuseserve::client {
namespace {

bool IsLoopback(std::string_view url) {
  return url.starts_with("127.") || url.starts_with("localhost:") || url.starts_with("[::1]");
}

void CheckOptions(const ConnectionOptions& options) {
  const std::string& url = options.url;
  if (url.empty() || url.starts_with("http://") || url.starts_with("https://") ||
      url.starts_with("grpc://")) {
    Fail("the URL '{}' should be the server's gRPC address as HOST:PORT", url);
  }
  // gRPC aborts on a header that it cannot send.
  if (!std::ranges::all_of(options.bearer_token, [](char c) { return c >= ' ' && c <= '~'; })) {
    Fail("the token must be one line of printable ASCII");
  }
  if (options.tls && options.tls->certificate_chain.empty() != options.tls->private_key.empty()) {
    Fail("mutual TLS needs both a certificate and its key");
  }
}

std::shared_ptr<grpc::Channel> CreateChannel(const ConnectionOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (IsLoopback(options.url)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto& tls = options.tls;
  const auto credentials =
      tls ? grpc::SslCredentials({tls->root_certificates, tls->private_key, tls->certificate_chain})
          : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(options.url, credentials, arguments);
}

}  // namespace

Connection::Connection(ConnectionOptions options) : options_(std::move(options)) {
  CheckOptions(options_);
  const std::shared_ptr<grpc::Channel> channel = CreateChannel(options_);
  stub_ = inference::GRPCInferenceService::NewStub(channel);
  generic_stub_ = std::make_unique<grpc::GenericStub>(channel);
}

void Connection::Prepare(grpc::ClientContext& context) const {
  using Clock = std::chrono::system_clock;
  context.set_deadline(Clock::now() +
                       std::chrono::duration_cast<Clock::duration>(options_.timeout));
  if (!options_.bearer_token.empty()) {
    context.AddMetadata("authorization", "Bearer " + options_.bearer_token);
  }
}

void Connection::StartInfer(const grpc::ByteBuffer& request, InferCall& call,
                            grpc::CompletionQueue& queue, void* tag) const {
  static const std::string method = "/inference.GRPCInferenceService/ModelInfer";
  Prepare(call.context);
  call.reader = generic_stub_->PrepareUnaryCall(&call.context, method, request, &queue);
  call.reader->StartCall();
  call.reader->Finish(&call.reply, &call.status, tag);
}

grpc::ByteBuffer Connection::Infer(const grpc::ByteBuffer& request) const {
  grpc::CompletionQueue queue;
  InferCall call;
  StartInfer(request, call, queue, &call);
  const std::stop_callback cancel(options_.stop, [&call] { call.context.TryCancel(); });
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  Check(call.status);
  return call.reply;
}

void Connection::Check(const grpc::Status& status) const {
  if (status.ok()) return;
  const std::string message = status.error_message();
  const grpc::StatusCode code = status.error_code();
  if (code == grpc::StatusCode::CANCELLED && options_.stop.stop_requested()) Fail("interrupted");
  if (code == grpc::StatusCode::DEADLINE_EXCEEDED) {
    Fail("{} did not answer within the timeout of {:g} s", options_.url, options_.timeout.count());
  }
  // A full queue is UNAVAILABLE too, and only gRPC's wording tells the two apart.
  if (code == grpc::StatusCode::UNAVAILABLE && message.starts_with("failed to connect")) {
    Fail("cannot connect to {}. Is the server running, and is that its {} port? ({})", options_.url,
         options_.tls ? "gRPC TLS" : "plain gRPC", message);
  }
  Fail("{}: {}", StatusCodeName(code), message);
}

std::string_view StatusCodeName(grpc::StatusCode code) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND",
       "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
       "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS",
       "UNAUTHENTICATED"});
  const auto index = static_cast<size_t>(code);
  return index < kNames.size() ? kNames[index] : "UNKNOWN";
}

}  // namespace fuseserve::client
