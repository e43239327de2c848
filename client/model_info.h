#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/tensor.h"

namespace fuseserve::client {

struct TensorInfo {
  std::string name;
  std::string datatype;  // As the server gave it; see FindDataType.
  Shape shape;           // With the batch dimension, if any. -1 stands for any size.
  bool optional = false;
};

// What a server says of one model.
struct ModelInfo {
  std::string name;
  std::string version;  // The one that was asked for. Empty means the newest.
  std::vector<std::string> versions;
  std::string platform;
  int64_t max_batch_size = 0;  // 0: the model has no batch dimension.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

// Such as "'x', 'mask'".
std::string NamesText(const std::vector<TensorInfo>& tensors);

// Throws unless the names, types and shapes suit the model. Any number of rows will do.
void CheckInputs(const ModelInfo& model, const std::vector<Tensor>& inputs);

// The named outputs, or all of them when there are no names. Throws on an unknown or repeated name.
std::vector<TensorInfo> SelectOutputs(const ModelInfo& model,
                                      const std::vector<std::string>& names);

// The size of an output, where the metadata fixes it. `rows` fills the first dimension.
std::optional<size_t> KnownByteSize(const TensorInfo& output, std::optional<int64_t> rows);

}  // namespace fuseserve::client
