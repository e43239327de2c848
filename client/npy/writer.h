#pragma once

#include <string>
#include <vector>

#include "client/file.h"
#include "client/tensor.h"

namespace fuseserve::client {

// Writes one array to a .npy file as its rows arrive. The file appears only at Commit.
// BYTES becomes NumPy's fixed-width bytes, so strings are held in memory until then.
class NpyWriter {
 public:
  explicit NpyWriter(const std::string& path) : file_(path) {}

  // Takes the next rows of an array whose whole shape is `shape`, the same in every call.
  void Append(const Tensor& rows, const Shape& shape);

  // Throws unless the rows add up to the shape.
  void Commit();

 private:
  void WriteStrings();

  OutputFile file_;
  bool started_ = false;
  DataType type_;
  Shape shape_;
  size_t elements_ = 0;
  std::vector<std::string> strings_;
};

void WriteNpy(const std::string& path, const Tensor& tensor);

}  // namespace fuseserve::client
