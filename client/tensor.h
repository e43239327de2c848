#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/data_type.h"

namespace fuseserve::client {

static_assert(std::endian::native == std::endian::little, "tensors travel little-endian");

using Shape = std::vector<int64_t>;

// Read-only bytes, and whatever keeps them alive. Copies share the bytes.
struct Bytes {
  static Bytes Own(std::string text);

  std::string_view view;
  std::shared_ptr<const void> owner;
};

// Row-major, little-endian elements, with no promise of alignment.
struct Tensor {
  std::string name;
  DataType type;
  Shape shape;
  Bytes data;
};

// Such as "[64, 256]".
std::string ShapeText(const Shape& shape);

// The bytes that `shape` takes. Throws on a negative dimension or on overflow.
size_t ByteSize(const Shape& shape, size_t element_size);

int64_t TotalBytes(const std::vector<Tensor>& tensors);

// Throws unless the data is exactly what the type and shape call for.
void CheckData(const Tensor& tensor);

// The elements of a BYTES tensor, pointing into it. Throws if one is cut short.
std::vector<std::string_view> DecodeStrings(const Tensor& tensor);
void AppendString(std::string_view element, std::string& data);

// One element of a tensor of any type but BYTES. 64-bit integers may round.
double ElementAsDouble(const Tensor& tensor, size_t index);

}  // namespace fuseserve::client
