#pragma once

#include <optional>

#include "ops/common/cuda_glue.h"
#include "ops/linear/cuda_matrix.h"
#include "ops/ops.h"

namespace fuseserve::ops {

// One call's product on CUDA, by the split kernel or the library. Its arguments have been checked,
// suit the kernels, and outlive it. Their device is the current one while it lives.
class Product {
 public:
  static bool Suits(const at::Tensor& x, const at::Tensor& weight) {
    return KernelType(x) && x.numel() > 0 && weight.numel() > 0;
  }

  Product(const at::Tensor& x, const at::Tensor& weight, const OptionalTensor& bias);

  // A contiguous activation(product) + residual. The residual is contiguous too, and has the
  // product's shape and type.
  at::Tensor Compute(Activation activation = Activation::kNone, const at::Tensor& residual = {});

  at::Tensor ComputeLogsumexpMish(const LogsumexpMish& tail);

 private:
  [[nodiscard]] at::Tensor Empty(int64_t width) const;
  [[nodiscard]] const void* Bias() const {
    return bias_.defined() ? bias_.const_data_ptr() : nullptr;
  }

  // Empty where the library should run.
  [[nodiscard]] std::optional<SplitPlan> Plan(bool may_stream_x) const;

  template <typename Epilogue>
  void RunSplit(const SplitPlan& plan, const Epilogue& epilogue);
  [[nodiscard]] at::Tensor RunLibrary() const;
  [[nodiscard]] at::Tensor RunStock() const;

  c10::cuda::CUDAGuard guard_;
  const at::Tensor& input_;
  const at::Tensor& stock_weight_;
  DType type_;
  ProductShape shape_;
  Matrix x_;
  Matrix weight_;
  at::Tensor bias_;            // One value for each feature, which the product's kernel adds.
  at::Tensor broadcast_bias_;  // Any other shape, added afterwards.
};

}  // namespace fuseserve::ops
