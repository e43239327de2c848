#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace fuseserve::client {

// An element type of the protocol, and its NumPy counterpart.
struct DataType {
  std::string_view name;
  std::string_view numpy_name;
  char numpy_kind = 0;
  size_t size = 0;  // Bytes per element; 0 for BYTES, whose elements vary.

  bool operator==(const DataType& other) const { return name == other.name; }
};

inline constexpr DataType kBool{"BOOL", "bool", 'b', 1};
inline constexpr DataType kUint8{"UINT8", "uint8", 'u', 1};
inline constexpr DataType kUint16{"UINT16", "uint16", 'u', 2};
inline constexpr DataType kUint32{"UINT32", "uint32", 'u', 4};
inline constexpr DataType kUint64{"UINT64", "uint64", 'u', 8};
inline constexpr DataType kInt8{"INT8", "int8", 'i', 1};
inline constexpr DataType kInt16{"INT16", "int16", 'i', 2};
inline constexpr DataType kInt32{"INT32", "int32", 'i', 4};
inline constexpr DataType kInt64{"INT64", "int64", 'i', 8};
inline constexpr DataType kFp16{"FP16", "float16", 'f', 2};
inline constexpr DataType kFp32{"FP32", "float32", 'f', 4};
inline constexpr DataType kFp64{"FP64", "float64", 'f', 8};
// NumPy has no such type. It saves ml_dtypes' as two opaque bytes.
inline constexpr DataType kBf16{"BF16", "ml_dtypes.bfloat16", 'V', 2};
// Each element is a little-endian 4-byte length and then that many bytes.
inline constexpr DataType kBytes{"BYTES", "str", 'S', 0};

inline constexpr std::array kDataTypes{kBool,  kUint8, kUint16, kUint32, kUint64, kInt8, kInt16,
                                       kInt32, kInt64, kFp16,   kFp32,   kFp64,   kBf16, kBytes};

// Null for a name that the protocol does not have.
constexpr const DataType* FindDataType(std::string_view name) {
  for (const DataType& type : kDataTypes) {
    if (type.name == name) return &type;
  }
  return nullptr;
}

}  // namespace fuseserve::client
