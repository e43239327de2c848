// The transport's ceiling: a bare gRPC server on loopback whose one model returns its input. It
// prints its port, and serves until it is killed.

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <vector>

#include "proto/grpc_service.grpc.pb.h"

namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;
using Service = inference::GRPCInferenceService;

constexpr int kMaxBatchSize = 64;
constexpr int kCallsPerQueue = 64;

// Takes the payload out of the request, so that nothing is copied.
void Echo(ModelInferRequest& request, ModelInferResponse& response) {
  for (const auto& input : request.inputs()) {
    auto* output = response.add_outputs();
    output->set_name("y");
    output->set_datatype(input.datatype());
    *output->mutable_shape() = input.shape();
  }
  response.mutable_raw_output_contents()->Swap(request.mutable_raw_input_contents());
}

// What a client asks before it sends load.
class Described : public Service::Service {
  grpc::Status ModelMetadata(grpc::ServerContext* /*context*/,
                             const inference::ModelMetadataRequest* request,
                             inference::ModelMetadataResponse* response) override {
    response->set_name(request->name());
    const auto describe = [](auto* tensor, const char* name) {
      tensor->set_name(name);
      tensor->set_datatype("FP32");
      tensor->add_shape(-1);
      tensor->add_shape(-1);
    };
    describe(response->add_inputs(), "x");
    describe(response->add_outputs(), "y");
    return grpc::Status::OK;
  }

  grpc::Status ModelConfig(grpc::ServerContext* /*context*/,
                           const inference::ModelConfigRequest* /*request*/,
                           inference::ModelConfigResponse* response) override {
    response->mutable_config()->set_max_batch_size(kMaxBatchSize);
    return grpc::Status::OK;
  }
};

class CallbackService : public Service::WithCallbackMethod_ModelInfer<Described> {
  using WithCallbackMethod_ModelInfer::ModelInfer;

  grpc::ServerUnaryReactor* ModelInfer(grpc::CallbackServerContext* context,
                                       const ModelInferRequest* request,
                                       ModelInferResponse* response) override {
    Echo(const_cast<ModelInferRequest&>(*request), *response);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }
};

using QueueService = Service::WithAsyncMethod_ModelInfer<Described>;

struct QueuedCall {
  grpc::ServerContext context;
  ModelInferRequest request;
  grpc::ServerAsyncResponseWriter<ModelInferResponse> writer{&context};
  bool answered = false;
};

void ServeQueue(QueueService& service, grpc::ServerCompletionQueue& queue) {
  const auto await_call = [&] {
    auto* call = new QueuedCall;
    service.RequestModelInfer(&call->context, &call->request, &call->writer, &queue, &queue, call);
  };
  for (int i = 0; i < kCallsPerQueue; ++i) await_call();
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
    auto* call = static_cast<QueuedCall*>(tag);
    if (!ok || call->answered) {
      delete call;
      continue;
    }
    ModelInferResponse response;
    Echo(call->request, response);
    call->answered = true;
    call->writer.Finish(response, grpc::Status::OK, call);
    await_call();
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view api = argc > 1 ? argv[1] : "";
  const int64_t queue_count = api == "queue" && argc > 2 ? std::strtol(argv[2], nullptr, 10) : 0;
  if (api != "callback" && queue_count <= 0) {
    std::fputs("usage: fuseserve-echo callback | fuseserve-echo queue THREADS\n", stderr);
    return 2;
  }

  CallbackService callback_service;
  QueueService queue_service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterService(queue_count > 0 ? static_cast<Described*>(&queue_service)
                                          : &callback_service);
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues(queue_count);
  for (auto& queue : queues) queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) return 1;

  std::vector<std::jthread> threads;
  threads.reserve(queues.size());
  for (auto& queue : queues)
    threads.emplace_back(ServeQueue, std::ref(queue_service), std::ref(*queue));
  std::printf("%d\n", port);
  std::fflush(stdout);
  server->Wait();
  return 0;
}
