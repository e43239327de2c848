#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "client/error.h"
#include "client/model_info.h"

namespace fuseserve::client {

class Connection;

struct TlsOptions {
  // PEM text. With no root certificates, the system's are trusted.
  std::string root_certificates;
  // For mutual TLS: both or neither.
  std::string certificate_chain;
  std::string private_key;
};

struct ConnectionOptions {
  std::string url = "127.0.0.1:8001";
  std::chrono::duration<double> timeout = std::chrono::seconds(120);  // For each call.
  std::optional<TlsOptions> tls;
  std::string bearer_token;
  // Once a stop is requested, calls are cancelled and throw. Shared memory is still released.
  std::stop_token stop;
};

struct ModelState {
  std::string name;
  std::string version;
  std::string state;  // "READY", or else `reason` may say why not.
  std::string reason;
};

// A connection to any server of the Open Inference Protocol over gRPC. See infer.h for inference.
// Thread-safe. Calls block, and throw Error. An empty version means the newest ready one.
class Client {
 public:
  explicit Client(const ConnectionOptions& options = {});

  // Of the server, if no model is named.
  bool IsReady(const std::string& model = "", const std::string& version = "") const;
  std::vector<ModelState> ListModels() const;
  ModelInfo Describe(const std::string& model, const std::string& version = "") const;

  // Protobuf's JSON form of the server's answer. For statistics, no name means every model.
  std::string ConfigJson(const std::string& model, const std::string& version = "") const;
  std::string StatisticsJson(const std::string& model, const std::string& version = "") const;

  const Connection& connection() const { return *connection_; }

 private:
  std::shared_ptr<const Connection> connection_;
};

}  // namespace fuseserve::client
