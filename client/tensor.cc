#include "client/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "client/fail.h"

namespace fuseserve::client {
namespace {

template <typename T>
T Read(std::string_view source) {
  T value;
  std::memcpy(&value, &source.front(), sizeof(T));
  return value;
}

double HalfToDouble(uint16_t bits) {
  const int exponent = (bits >> 10) & 0x1f;
  const int fraction = bits & 0x3ff;
  double value =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 0x400, exponent - 25);
  if (exponent == 0x1f) value = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -value : value;
}

}  // namespace

Bytes Bytes::Own(std::string text) {
  auto owner = std::make_shared<const std::string>(std::move(text));
  return {*owner, owner};
}

std::string ShapeText(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

size_t ByteSize(const Shape& shape, size_t element_size) {
  // Zeros are left out of the product, so that the size of any slice is representable too.
  auto size = static_cast<int64_t>(element_size);
  for (const int64_t dimension : shape) {
    if (dimension < 0) Fail("the shape {} has a negative dimension", ShapeText(shape));
    if (__builtin_mul_overflow(size, std::max<int64_t>(dimension, 1), &size)) {
      Fail("the shape {} is too large", ShapeText(shape));
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : size;
}

int64_t TotalBytes(const std::vector<Tensor>& tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += std::ssize(tensor.data.view);
  return bytes;
}

void CheckData(const Tensor& tensor) {
  const bool strings = tensor.type == kBytes;
  const size_t expected = ByteSize(tensor.shape, strings ? 1 : tensor.type.size);
  const size_t actual = strings ? DecodeStrings(tensor).size() : tensor.data.view.size();
  if (actual != expected) {
    Fail("'{}' is {} {}, which takes {} {}, but it has {}", tensor.name, tensor.type.name,
         ShapeText(tensor.shape), expected, strings ? "strings" : "bytes", actual);
  }
}

std::vector<std::string_view> DecodeStrings(const Tensor& tensor) {
  constexpr size_t kPrefix = sizeof(uint32_t);
  std::vector<std::string_view> strings;
  for (std::string_view rest = tensor.data.view; !rest.empty();) {
    if (rest.size() < kPrefix || Read<uint32_t>(rest) > rest.size() - kPrefix) {
      Fail("string {} of '{}' is cut short", strings.size(), tensor.name);
    }
    strings.push_back(rest.substr(kPrefix, Read<uint32_t>(rest)));
    rest.remove_prefix(kPrefix + strings.back().size());
  }
  return strings;
}

void AppendString(std::string_view element, std::string& data) {
  if (element.size() > std::numeric_limits<uint32_t>::max()) Fail("a string exceeds 4 GiB");
  const auto length = static_cast<uint32_t>(element.size());
  data.append(reinterpret_cast<const char*>(&length), sizeof(length));
  data.append(element);
}

double ElementAsDouble(const Tensor& tensor, size_t index) {
  const size_t size = tensor.type.size;
  const std::string_view source = tensor.data.view.substr(index * size, size);
  if (tensor.type.numpy_kind == 'f') {
    if (size == sizeof(float)) return Read<float>(source);
    return size == sizeof(double) ? Read<double>(source) : HalfToDouble(Read<uint16_t>(source));
  }
  if (tensor.type == kBf16) return std::bit_cast<float>(uint32_t{Read<uint16_t>(source)} << 16);
  uint64_t bits = 0;
  std::memcpy(&bits, source.data(), source.size());
  if (tensor.type.numpy_kind != 'i') return static_cast<double>(bits);
  const size_t spare_bits = 64 - 8 * size;
  return static_cast<double>(static_cast<int64_t>(bits << spare_bits) >> spare_bits);
}

}  // namespace fuseserve::client
