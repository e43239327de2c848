#pragma once

#include <string>

#include "client/tensor.h"

namespace fuseserve::client {

// Decodes the content of a .npy file to a nameless tensor, or throws. The tensor points into
// `file`, except that Fortran order, big-endian numbers and strings are converted in memory.
// Both kinds of NumPy string become BYTES, text as UTF-8.
Tensor DecodeNpy(const Bytes& file);

// Maps and decodes a file. Errors name the path.
Tensor ReadNpy(const std::string& path);

}  // namespace fuseserve::client
