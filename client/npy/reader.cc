#include "client/npy/reader.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "client/fail.h"
#include "client/file.h"
#include "client/npy/header.h"

namespace fuseserve::client {
namespace {

// How a file stores each element.
struct StoredType {
  DataType type;
  size_t item_size = 0;
  bool is_text = false;  // UTF-32, where other strings are bytes.
  size_t swap_size = 1;  // Bytes are reversed in groups of this size.
};

StoredType ParseDescr(std::string_view descr) {
  std::string_view rest = descr;
  const bool big_endian = rest.starts_with('>');
  if (rest.find_first_of("<>|=") == 0) rest.remove_prefix(1);
  if (rest.starts_with('O')) {
    Fail("it holds pickled Python objects; convert them first, as with array.astype(str)");
  }
  if (rest.size() > 1) {
    const char kind = rest[0];
    const char* last = rest.data() + rest.size();
    uint32_t count = 0;
    const auto [end, error] = std::from_chars(rest.data() + 1, last, count);
    if (error == std::errc() && end == last && count > 0) {
      if (kind == 'S') return {kBytes, count};
      if (kind == 'U') return {kBytes, size_t{count} * 4, true, big_endian ? 4U : 1U};
      for (const DataType& type : kDataTypes) {
        if (type.numpy_kind == kind && type.size == count) {
          return {type, count, false, big_endian ? count : 1};
        }
      }
    }
  }
  Fail(
      "its type is '{}', but only booleans, integers, floats of up to 64 bits and strings can be "
      "sent",
      descr.substr(0, 40));
}

std::string ToRowMajor(std::string_view data, const Shape& shape, size_t item_size) {
  std::vector<size_t> strides;
  for (size_t stride = item_size; const int64_t dimension : shape) {
    strides.push_back(std::exchange(stride, stride * dimension));
  }
  std::string result(data.size(), '\0');
  Shape index(shape.size(), 0);
  for (size_t to = 0, from = 0; to < result.size(); to += item_size) {
    std::memcpy(&result[to], &data[from], item_size);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return result;
}

std::string SwapBytes(std::string_view data, size_t swap_size) {
  std::string result(data);
  for (size_t i = 0; i < result.size(); i += swap_size) {
    std::reverse(result.data() + i, result.data() + i + swap_size);
  }
  return result;
}

std::string Utf32ToUtf8(std::string_view utf32) {
  std::string utf8;
  for (size_t i = 0; i < utf32.size(); i += 4) {
    uint32_t code = 0;
    std::memcpy(&code, &utf32[i], 4);
    if (code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) {
      Fail("it holds U+{:04X}, which UTF-8 cannot encode", code);
    }
    if (code < 0x80) {
      utf8 += static_cast<char>(code);
      continue;
    }
    int continuations = 1 + (code >= 0x800) + (code >= 0x10000);
    utf8 += static_cast<char>((0xff80 >> continuations) | (code >> (6 * continuations)));
    while (continuations-- > 0) {
      utf8 += static_cast<char>(0x80 | ((code >> (6 * continuations)) & 0x3f));
    }
  }
  return utf8;
}

// NumPy pads each string to the item size with NULs, and drops trailing NULs when it reads one.
std::string EncodeStrings(std::string_view data, const StoredType& stored) {
  std::string result;
  for (size_t i = 0; i < data.size(); i += stored.item_size) {
    const std::string_view item = data.substr(i, stored.item_size);
    std::string element = stored.is_text ? Utf32ToUtf8(item) : std::string(item);
    element.erase(element.find_last_not_of('\0') + 1);
    AppendString(element, result);
  }
  return result;
}

}  // namespace

Tensor DecodeNpy(const Bytes& file) {
  Bytes data = file;
  const NpyHeader header = ConsumeNpyHeader(data.view);
  const StoredType stored = ParseDescr(header.descr);
  const size_t expected = ByteSize(header.shape, stored.item_size);
  if (data.view.size() != expected) {
    Fail(
        "{} {} takes {} bytes, but the file has {}: {}", header.descr, ShapeText(header.shape),
        expected, data.view.size(),
        data.view.size() < expected ? "it was cut short" : "it is damaged or holds several arrays");
  }
  if (header.fortran_order && header.shape.size() > 1) {
    data = Bytes::Own(ToRowMajor(data.view, header.shape, stored.item_size));
  }
  if (stored.swap_size > 1) data = Bytes::Own(SwapBytes(data.view, stored.swap_size));
  if (stored.type == kBytes) data = Bytes::Own(EncodeStrings(data.view, stored));
  return {"", stored.type, header.shape, data};
}

Tensor ReadNpy(const std::string& path) {
  const Bytes file = ReadFile(path);
  try {
    return DecodeNpy(file);
  } catch (const Error& error) {
    Fail("{}: {}", path, error.what());
  }
}

}  // namespace fuseserve::client
