#include "client/client.h"

#include <algorithm>

#include "client/json.h"
#include "client/rpc/connection.h"

namespace fuseserve::client {
namespace {

template <typename Request>
Request ModelRequest(const std::string& model, const std::string& version) {
  Request request;
  request.set_name(model);
  request.set_version(version);
  return request;
}

template <typename Tensors>
std::vector<TensorInfo> ToTensorInfos(const Tensors& tensors) {
  std::vector<TensorInfo> infos;
  infos.reserve(tensors.size());
  for (const auto& tensor : tensors) {
    infos.push_back(
        {tensor.name(), tensor.datatype(), {tensor.shape().begin(), tensor.shape().end()}});
  }
  return infos;
}

}  // namespace

Client::Client(const ConnectionOptions& options)
    : connection_(std::make_shared<const Connection>(options)) {}

bool Client::IsReady(const std::string& model, const std::string& version) const {
  if (model.empty()) {
    return connection_->Call(&Stub::ServerReady, inference::ServerReadyRequest()).ready();
  }
  const auto request = ModelRequest<inference::ModelReadyRequest>(model, version);
  return connection_->Call(&Stub::ModelReady, request).ready();
}

std::vector<ModelState> Client::ListModels() const {
  const auto index = connection_->Call(&Stub::RepositoryIndex, inference::RepositoryIndexRequest());
  std::vector<ModelState> models;
  for (const auto& model : index.models()) {
    models.push_back({model.name(), model.version(), model.state(), model.reason()});
  }
  return models;
}

ModelInfo Client::Describe(const std::string& model, const std::string& version) const {
  const auto metadata = connection_->Call(
      &Stub::ModelMetadata, ModelRequest<inference::ModelMetadataRequest>(model, version));
  inference::ModelConfigResponse reply;
  const grpc::Status status = connection_->TryCall(
      &Stub::ModelConfig, ModelRequest<inference::ModelConfigRequest>(model, version), reply);
  // The config call is Triton's extension. Without it, nothing is known of a batch dimension.
  if (status.error_code() != grpc::StatusCode::UNIMPLEMENTED) connection_->Check(status);

  ModelInfo info{model,
                 version,
                 {metadata.versions().begin(), metadata.versions().end()},
                 metadata.platform(),
                 reply.config().max_batch_size(),
                 ToTensorInfos(metadata.inputs()),
                 ToTensorInfos(metadata.outputs())};
  for (const auto& input : reply.config().input()) {
    const auto found = std::ranges::find(info.inputs, input.name(), &TensorInfo::name);
    if (found != info.inputs.end()) found->optional = input.optional();
  }
  return info;
}

std::string Client::ConfigJson(const std::string& model, const std::string& version) const {
  const auto request = ModelRequest<inference::ModelConfigRequest>(model, version);
  return ToJson(connection_->Call(&Stub::ModelConfig, request).config());
}

std::string Client::StatisticsJson(const std::string& model, const std::string& version) const {
  const auto request = ModelRequest<inference::ModelStatisticsRequest>(model, version);
  return ToJson(connection_->Call(&Stub::ModelStatistics, request));
}

}  // namespace fuseserve::client
