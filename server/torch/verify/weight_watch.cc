#include "server/torch/verify/weight_watch.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>

#include <map>
#include <string>

namespace fuseserve::backend::verify {
namespace {

constexpr int64_t kWatchedElements = 1024;

}  // namespace

WeightWatch::WeightWatch(std::vector<at::Tensor> weights) : weights_(std::move(weights)) {
  std::erase_if(weights_, [](const at::Tensor& weight) {
    return weight.layout() != at::kStrided || weight.is_quantized() || weight.is_nested() ||
           weight.is_meta() || weight.numel() == 0 || !weight.is_non_overlapping_and_dense();
  });
  fingerprint_ = Fingerprint();
}

bool WeightWatch::SawChange() const { return !Fingerprint().equal(fingerprint_); }

at::Tensor WeightWatch::Fingerprint() const {
  // Each device's parts are joined there, so that it is waited for only once.
  std::map<std::string, std::vector<at::Tensor>> of_device;
  const auto add = [&](const at::Tensor& part) {
    of_device[part.device().str()].push_back(
        part.clone(at::MemoryFormat::Contiguous).view(at::kByte));
  };
  int64_t versions = 0;
  for (const at::Tensor& weight : weights_) {
    if (!weight.is_inference()) versions += weight._version();
    const at::Tensor flat = weight.detach().as_strided({weight.numel()}, {1});
    add(flat.slice(0, 0, kWatchedElements));
    if (flat.numel() > kWatchedElements) {
      add(flat.slice(0, kWatchedElements, std::nullopt, flat.numel() / kWatchedElements));
    }
  }
  add(at::full({1}, versions, at::kLong));
  std::vector<at::Tensor> joined;
  joined.reserve(of_device.size());
  for (const auto& [device, parts] : of_device) joined.push_back(at::cat(parts).cpu());
  return at::cat(joined);
}

}  // namespace fuseserve::backend::verify
