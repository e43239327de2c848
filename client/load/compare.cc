#include "client/load/compare.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

namespace fuseserve::client {
namespace {

bool IsFloat(const DataType& type) { return type.numpy_kind == 'f' || type == kBf16; }

// The check runs on the thread that sends load, so the usual type skips the general conversion.
double Element(const Tensor& tensor, bool is_fp32, size_t index) {
  if (!is_fp32) return ElementAsDouble(tensor, index);
  float value = 0;
  std::memcpy(&value, tensor.data.view.data() + index * sizeof(float), sizeof(float));
  return value;
}

// Of the elements from `first` to `last`. Infinite where a NaN or an infinity does not match.
double RelativeError(const Tensor& actual, const Tensor& expected, size_t first, size_t last) {
  const bool actual_is_fp32 = actual.type == kFp32;
  const bool expected_is_fp32 = expected.type == kFp32;
  double difference = 0;
  double norm = 0;
  for (size_t i = first; i < last; ++i) {
    const double got = Element(actual, actual_is_fp32, i);
    const double wanted = Element(expected, expected_is_fp32, i);
    if (std::isfinite(got) && std::isfinite(wanted)) {
      difference += (got - wanted) * (got - wanted);
      norm += wanted * wanted;
    } else if (got != wanted && !(std::isnan(got) && std::isnan(wanted))) {
      return INFINITY;
    }
  }
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

}  // namespace

std::optional<std::string> FindDifference(const Tensor& actual, const Tensor& expected,
                                          double tolerance) {
  const bool floats = IsFloat(actual.type) && IsFloat(expected.type);
  if (actual.shape != expected.shape || (actual.type != expected.type && !floats)) {
    return fmt::format("'{}' is {} {}, but {} {} was expected", actual.name, actual.type.name,
                       ShapeText(actual.shape), expected.type.name, ShapeText(expected.shape));
  }
  if (actual.type == expected.type && actual.data.view == expected.data.view) return std::nullopt;
  if (!floats) return fmt::format("'{}' differs from the expected values", actual.name);

  // Row by row, so that one wrong row cannot hide among many right ones.
  const size_t count = ByteSize(actual.shape, 1);
  if (count == 0) return std::nullopt;
  const size_t row_size = actual.shape.size() < 2 ? count : count / actual.shape[0];
  for (size_t first = 0; first < count; first += row_size) {
    const double error = RelativeError(actual, expected, first, first + row_size);
    if (!(error <= tolerance)) {
      return fmt::format("row {} of '{}' has a relative error of {:.3g}, above {:g}",
                         first / row_size, actual.name, error, tolerance);
    }
  }
  return std::nullopt;
}

}  // namespace fuseserve::client
