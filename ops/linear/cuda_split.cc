// fuseserve::_split_weight and fuseserve::_split_linear on CUDA.

#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <vector>

#include "ops/linear/cuda_path.h"
#include "ops/linear/cuda_product.h"
#include "ops/linear/op.h"

namespace fuseserve::ops::linear {
namespace {

// For a smaller weight the library is often faster, and splitting it on each call costs little.
constexpr int64_t kLeastSplitWeights = int64_t{1} << 17;
// The most that the split form may take, as a share of the float32 weight.
constexpr double kMostGrowth = 1.08;

std::vector<at::Tensor> SplitWeightCuda(const at::Tensor& weight) {
  const c10::cuda::CUDAGuard guard(weight.device());
  const Path path = RequestedPath();
  if (path == Path::kLibrary || path == Path::kTimed || weight.scalar_type() != at::kFloat ||
      weight.dim() != 2 || weight.numel() == 0) {
    return {};
  }
  const int64_t features = weight.size(0);
  const int64_t k = weight.size(1);
  const int64_t bytes = product::SplitOperand::Bytes(features, k);
  const auto pays = [&](int64_t list_bytes) {
    return path != Path::kEstimated || (weight.numel() >= kLeastSplitWeights &&
                                        static_cast<double>(bytes + list_bytes) <=
                                            kMostGrowth * static_cast<double>(weight.nbytes()));
  };
  if (!pays(0) || k % 4 != 0 || !product::FitsSplitGemm({1, features, k}) ||
      !weight.isfinite().all().item<bool>()) {
    return {};
  }

  const at::Tensor rows = weight.contiguous();
  const at::Tensor halves = at::empty({bytes}, weight.options().dtype(at::kByte));
  const auto operand = product::SplitOperand::At(halves.mutable_data_ptr(), features, k);
  C10_CUDA_CHECK(product::LaunchSplit({rows.const_data_ptr<float>(), k}, features, k, operand,
                                      CurrentStream()));

  const int64_t scales_at = reinterpret_cast<char*>(operand.SplitRows()) - operand.data;
  const at::Tensor undo_scales = halves.slice(0, scales_at)
                                     .view(at::kFloat)
                                     .view({-1, 2})
                                     .slice(0, 0, features)
                                     .slice(1, 0, 1);
  const at::Tensor is_small =
      rows.abs().lt(undo_scales.mul(product::kLeastWholeScaled)).logical_and_(rows.ne(0));
  const at::Tensor places = is_small.view(-1).nonzero().reshape(-1).contiguous();
  const at::Tensor values = rows.view(-1).index_select(0, places);
  if (places.numel() > INT32_MAX || !pays(static_cast<int64_t>(places.nbytes() + values.nbytes())))
    return {};
  // The GEMM reads these without waiting for any kernel, and on any stream.
  C10_CUDA_CHECK(cudaStreamSynchronize(CurrentStream()));
  return {halves, places, values};
}

product::GemmPlan PlanTiled(const product::GemmShape& shape, bool by_wgmma) {
  const product::OperandForms forms{.x_streams = true, .weight_is_split = true};
  const auto plan = by_wgmma ? PlanWgmma(shape, forms, product::CurrentClusterCapacity())
                             : PlanMma(shape, forms, CurrentGpu().sm_count);
  return plan.value();
}

cudaError_t LaunchTiled(const product::SplitGemm& gemm, bool by_wgmma) {
  return by_wgmma ? LaunchWgmmaGemm(gemm, CurrentStream()) : LaunchMmaGemm(gemm, CurrentStream());
}

// Few rows have kernels of their own, for an epilogue with an `out`.
cudaError_t LaunchToOutput(product::SplitGemm& gemm, bool by_wgmma) {
  if (gemm.shape.rows <= product::kMaxGemvRows) return LaunchGemv(gemm, CurrentStream());
  if (by_wgmma && IsAligned(gemm.epilogue.bias, 8) && IsAligned(gemm.epilogue.residual, 8)) {
    if (const auto plan = PlanSkinny(gemm.shape, product::CurrentClusterCapacity())) {
      return LaunchSkinnyGemm(gemm, *plan, CurrentStream());
    }
  }
  gemm.plan = PlanTiled(gemm.shape, by_wgmma);
  return LaunchTiled(gemm, by_wgmma);
}

at::Tensor SplitLinearCuda(const at::Tensor& x, const at::Tensor& halves,
                           const at::Tensor& small_places, const at::Tensor& small_values,
                           int64_t features, int64_t k, const OptionalTensor& bias,
                           std::string_view activation, const OptionalTensor& residual,
                           const OptionalTensor& upcoming,
                           std::optional<at::ArrayRef<double>> logsumexp) {
  TORCH_CHECK(x.scalar_type() == at::kFloat && x.device() == halves.device(),
              "fuseserve::linear: expected x to be Float on ", halves.device(), ", but it is ",
              x.scalar_type(), " on ", x.device());
  TORCH_CHECK(x.dim() >= 1 && x.size(-1) == k, "fuseserve::linear: expected x of shape [..., ", k,
              "] for weight of shape [", features, ", ", k, "], but got ", x.sizes());
  const c10::cuda::CUDAGuard guard(x.device());
  const product::GemmShape shape{.rows = x.numel() / k, .features = features, .k = k};
  TORCH_CHECK(FitsSplitGemm(shape), "fuseserve::linear: x of shape ", x.sizes(), " is too large");
  at::Tensor out = EmptyResult(x, logsumexp ? 1 : features, at::kFloat);
  if (shape.rows == 0) return StockEpilogue(out, Activation::kNone, residual);

  Matrix rows(x);
  if (!rows.IsStreamable()) rows = Matrix(x.clone(at::MemoryFormat::Contiguous));
  const bool by_wgmma = CurrentGpu().has_wgmma && RequestedPath() != Path::kMma;
  product::SplitGemm gemm{
      .shape = shape,
      .plan = {},
      .x = rows.AsRows(),
      .b = product::SplitOperand::At(halves.data_ptr(), features, k),
      .small_weights = {small_places.const_data_ptr<int64_t>(),
                        small_values.const_data_ptr<float>(),
                        static_cast<uint32_t>(small_places.numel())},
      .epilogue = {.bias = bias ? bias->const_data_ptr<float>() : nullptr},
      .upcoming = {.data = upcoming ? static_cast<const char*>(upcoming->data_ptr()) : nullptr,
                   .bytes = product::BytesToPrefetch(shape, upcoming ? upcoming->numel() : 0)}};

  if (logsumexp) {
    const auto at = [&](size_t i) { return static_cast<float>(logsumexp->at(i)); };
    gemm.plan = PlanTiled(shape, by_wgmma);
    ReduceToLogsumexpMish(out, gemm.plan, [&](void* partials) {
      gemm.epilogue.partials = partials;
      gemm.epilogue.logsumexp = {at(0), at(1), at(2)};
      C10_CUDA_CHECK(LaunchTiled(gemm, by_wgmma));
    });
    return out;
  }
  const bool adds_residual =
      residual && residual->scalar_type() == at::kFloat && ResidualFits(*residual, x, features);
  gemm.epilogue.out = out.mutable_data_ptr<float>();
  gemm.epilogue.activation = ParseActivation(activation);
  gemm.epilogue.residual = adds_residual ? residual->const_data_ptr<float>() : nullptr;
  C10_CUDA_CHECK(LaunchToOutput(gemm, by_wgmma));
  return adds_residual ? out : StockEpilogue(out, Activation::kNone, residual);
}

}  // namespace

TORCH_LIBRARY_IMPL(fuseserve, CUDA, m) {
  m.impl("_split_weight", SplitWeightCuda);
  m.impl("_split_linear", SplitLinearCuda);
}

}  // namespace fuseserve::ops::linear
