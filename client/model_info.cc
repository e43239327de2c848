#include "client/model_info.h"

#include <algorithm>

#include "client/fail.h"

namespace fuseserve::client {
namespace {

const TensorInfo& Find(const ModelInfo& model, std::string_view role,
                       const std::vector<TensorInfo>& tensors, const std::string& name) {
  const auto found = std::ranges::find(tensors, name, &TensorInfo::name);
  if (found == tensors.end()) {
    Fail("model '{}' has no {} '{}'; it has {}", model.name, role, name, NamesText(tensors));
  }
  return *found;
}

void CheckInput(const ModelInfo& model, const TensorInfo& expected, const Tensor& input) {
  // A model served without a config may not know its types or ranks. Then the server judges.
  const DataType* type = FindDataType(expected.datatype);
  if (type != nullptr && *type != input.type) {
    Fail("input '{}' of model '{}' must be {} ({}), but it is {} ({})", input.name, model.name,
         type->name, type->numpy_name, input.type.name, input.type.numpy_name);
  }
  const auto fits = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
  const bool rank_may_be_unknown = model.max_batch_size == 0 && expected.shape == Shape{-1};
  if (!rank_may_be_unknown && !std::ranges::equal(expected.shape, input.shape, fits)) {
    Fail("input '{}' of model '{}' must have the shape {}, but it has {}", input.name, model.name,
         ShapeText(expected.shape), ShapeText(input.shape));
  }
  CheckData(input);
}

}  // namespace

std::string NamesText(const std::vector<TensorInfo>& tensors) {
  std::string text;
  for (const TensorInfo& tensor : tensors) {
    text += fmt::format("{}'{}'", text.empty() ? "" : ", ", tensor.name);
  }
  return text.empty() ? "none" : text;
}

void CheckInputs(const ModelInfo& model, const std::vector<Tensor>& inputs) {
  for (const Tensor& input : inputs) {
    CheckInput(model, Find(model, "input", model.inputs, input.name), input);
  }
  for (const TensorInfo& expected : model.inputs) {
    const auto count = std::ranges::count(inputs, expected.name, &Tensor::name);
    if (count > 1) Fail("input '{}' of model '{}' is given twice", expected.name, model.name);
    if (count == 0 && !expected.optional) {
      Fail("input '{}' of model '{}' is missing", expected.name, model.name);
    }
  }
}

std::vector<TensorInfo> SelectOutputs(const ModelInfo& model,
                                      const std::vector<std::string>& names) {
  if (names.empty()) return model.outputs;
  std::vector<TensorInfo> outputs;
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1) {
      Fail("output '{}' of model '{}' is named twice", name, model.name);
    }
    // A model served without a config may not know its outputs until it has run.
    outputs.push_back(model.outputs.empty() ? TensorInfo{name, "", {}}
                                            : Find(model, "output", model.outputs, name));
  }
  return outputs;
}

std::optional<size_t> KnownByteSize(const TensorInfo& output, std::optional<int64_t> rows) {
  const DataType* type = FindDataType(output.datatype);
  Shape shape = output.shape;
  if (rows && !shape.empty()) shape[0] = *rows;
  if (type == nullptr || *type == kBytes || std::ranges::count(shape, -1) > 0) return std::nullopt;
  return ByteSize(shape, type->size);
}

}  // namespace fuseserve::client
