#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "client/error.h"
#include "client/tensor.h"

namespace fuseserve::client {

template <typename T>
std::string Raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <typename T>
Tensor MakeTensor(const DataType& type, const Shape& shape, const std::vector<T>& values) {
  return {"x", type, shape, Bytes::Own(Raw(values))};
}

inline Tensor MakeStrings(const Shape& shape, const std::vector<std::string>& values) {
  std::string data;
  for (const std::string& value : values) AppendString(value, data);
  return {"x", kBytes, shape, Bytes::Own(data)};
}

inline auto FailsWith(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

}  // namespace fuseserve::client
