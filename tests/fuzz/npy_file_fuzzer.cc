#include "client/error.h"
#include "client/npy/reader.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  namespace client = fuseserve::client;
  client::Tensor tensor;
  try {
    tensor = client::DecodeNpy({{reinterpret_cast<const char*>(data), size}, nullptr});
  } catch (const client::Error&) {
    return 0;
  }
  client::CheckData(tensor);  // Whatever is accepted must be well formed.
  return 0;
}
