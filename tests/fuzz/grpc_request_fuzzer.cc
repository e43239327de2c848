#include "tests/fuzz/echo_models.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  inference::ModelInferRequest message;
  if (!message.ParseFromArray(data, static_cast<int>(size))) return 0;
  const std::vector<std::string_view> raw(message.raw_input_contents().begin(),
                                          message.raw_input_contents().end());
  for (const fuseserve::InferReply& reply : fuseserve::Echo(message, raw)) {
    inference::ModelInferResponse response;
    fuseserve::DescribeReply(message, reply, response);
  }
  return 0;
}
