#include "server/torch/program/tensors.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>

#include "server/torch/runtime/devices.h"
#include "server/torch/runtime/errors.h"

namespace fuseserve::backend {
namespace {

struct TypePair {
  DataType wire;
  at::ScalarType torch;
};

constexpr std::array<TypePair, 13> kTypes = {{
    {DataType::kBool, at::kBool},
    {DataType::kUint8, at::kByte},
    {DataType::kUint16, at::kUInt16},
    {DataType::kUint32, at::kUInt32},
    {DataType::kUint64, at::kUInt64},
    {DataType::kInt8, at::kChar},
    {DataType::kInt16, at::kShort},
    {DataType::kInt32, at::kInt},
    {DataType::kInt64, at::kLong},
    {DataType::kFp16, at::kHalf},
    {DataType::kFp32, at::kFloat},
    {DataType::kFp64, at::kDouble},
    {DataType::kBf16, at::kBFloat16},
}};

c10::List<std::string> GatherStrings(const BatchTensor& input) {
  std::string bytes;
  for (const ByteView& piece : input.pieces) bytes += piece.chars();
  const auto elements = SplitStrings(bytes, ElementCount(input.shape).value_or(0));
  if (!elements.ok()) Refuse(elements.status().message());
  c10::List<std::string> strings;
  for (const std::string_view element : *elements) strings.emplace_back(std::string(element));
  return strings;
}

}  // namespace

at::ScalarType TorchType(DataType type) {
  const auto* pair = std::ranges::find(kTypes, type, &TypePair::wire);
  if (pair == kTypes.end()) Refuse("PyTorch has no tensors of type ", WireName(type));
  return pair->torch;
}

DataType WireType(at::ScalarType type) {
  const auto* pair = std::ranges::find(kTypes, type, &TypePair::torch);
  if (pair == kTypes.end()) Refuse("the protocol has no tensors of type ", c10::toString(type));
  return pair->wire;
}

bool IsReal(DataType type) {
  const auto* pair = std::ranges::find(kTypes, type, &TypePair::wire);
  return pair != kTypes.end() && c10::isFloatingType(pair->torch);
}

c10::Device TorchDevice(Device device) {
  if (!device.is_gpu()) return c10::kCPU;
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(device.gpu)};
}

c10::IValue GatherOnHost(const BatchTensor& input) {
  if (!input.present) return {};
  if (input.type == DataType::kBytes) return GatherStrings(input);
  at::Tensor tensor = at::empty(input.shape, TorchType(input.type));
  auto* next = static_cast<std::byte*>(tensor.data_ptr());
  for (const ByteView& piece : input.pieces) {
    CopyBytes(next, Device::Cpu(), piece);
    next += piece.size;
  }
  return tensor;
}

Inputs GatherOnHost(const Batch& batch) {
  Inputs inputs;
  for (const BatchTensor& input : batch.inputs) inputs.push_back(GatherOnHost(input));
  return inputs;
}

Inputs CopyInputs(const Inputs& inputs, const ProgramTraits& traits, c10::Device device) {
  Inputs copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].isTensor()) {
      copies.push_back(inputs[i].deepcopy());
      continue;
    }
    const at::Tensor& tensor = inputs[i].toTensor();
    const c10::Device place = traits.on_host[i] ? c10::kCPU : device;
    copies.emplace_back(tensor.to(tensor.options().device(place),
                                  /*non_blocking=*/place.is_cuda(), /*copy=*/true));
  }
  return copies;
}

Inputs WithRows(const Inputs& inputs, int64_t rows) {
  Inputs resized = inputs;
  for (c10::IValue& input : resized) {
    if (input.isTensor() && input.toTensor().dim() > 0 && input.toTensor().size(0) > 0) {
      const at::Tensor tensor = input.toTensor();
      const at::Tensor rows_to_take =
          at::arange(rows, tensor.options().dtype(at::kLong)).remainder(tensor.size(0));
      input = tensor.index_select(0, rows_to_take);
    } else if (input.isList() && !input.toListRef().empty()) {
      c10::List<std::string> strings;
      const auto old = input.toListRef();
      for (int64_t row = 0; row < rows; ++row)
        strings.push_back(old[row % old.size()].toStringRef());
      input = strings;
    }
  }
  return resized;
}

size_t TensorBytes(const Inputs& inputs) {
  size_t bytes = 0;
  for (const c10::IValue& input : inputs) bytes += input.isTensor() ? input.toTensor().nbytes() : 0;
  return bytes;
}

Buffer BufferOf(at::Tensor tensor) {
  const ByteView view{static_cast<const std::byte*>(tensor.const_data_ptr()), tensor.nbytes(),
                      tensor.is_cuda() ? Device::Gpu(tensor.get_device()) : Device::Cpu()};
  return {view, std::make_shared<const at::Tensor>(std::move(tensor))};
}

}  // namespace fuseserve::backend
