// Every kernel of the internal ops, at the edges of its tiles and with no Python, for
// compute-sanitizer. Each is held to its decomposition in float64 on the CPU.

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace fuseserve::ops {
namespace {

using Arguments = std::vector<c10::IValue>;
constexpr std::nullopt_t kNone = std::nullopt;

// Arguments that are left out take their defaults. Returns the first result.
c10::IValue CallBoxed(const std::string& name, Arguments stack) {
  const auto op =
      c10::Dispatcher::singleton().findSchemaOrThrow(("fuseserve::" + name).c_str(), "");
  op.schema().checkAndNormalizeInputs(stack);
  op.callBoxed(stack);
  return stack.front();
}

at::Tensor CallOp(const std::string& name, const Arguments& arguments) {
  return CallBoxed(name, arguments).toTensor();
}

template <typename Convert>
Arguments Converted(Arguments arguments, Convert convert) {
  for (c10::IValue& argument : arguments) {
    if (argument.isTensor()) argument = convert(argument.toTensor());
  }
  return arguments;
}

Arguments OnGpu(const Arguments& arguments) {
  return Converted(arguments, [](const at::Tensor& tensor) { return tensor.cuda(); });
}

at::Tensor ExactResult(const std::string& name, const Arguments& arguments) {
  return CallOp(name, Converted(arguments, [](const at::Tensor& tensor) {
                  return tensor.is_floating_point() ? tensor.to(at::kDouble) : tensor;
                }));
}

void ExpectNear(const at::Tensor& actual, const at::Tensor& exact) {
  ASSERT_EQ(actual.sizes(), exact.sizes());
  EXPECT_TRUE(actual.cpu().isnan().equal(exact.isnan()));
  const double limit = actual.scalar_type() == at::kFloat ? 5e-7 : 0x1p-8;
  EXPECT_LE(actual.cpu().to(at::kDouble).sub(exact).nan_to_num().norm().item<double>(),
            limit * exact.nan_to_num().norm().item<double>())
      << actual.scalar_type() << " of shape " << exact.sizes();
}

void CheckOp(const std::string& name, const Arguments& arguments) {
  ExpectNear(CallOp(name, OnGpu(arguments)), ExactResult(name, arguments));
}

// By the op's own choice, and in float32 by the mma.sync kernel as well.
void CheckAttention(const Arguments& arguments) {
  const at::Tensor exact = ExactResult("_attention", arguments);
  Arguments on_gpu = OnGpu(arguments);
  if (on_gpu.size() > 4 && on_gpu[3].isTensor()) on_gpu[4] = CallOp("_mask_summary", {on_gpu[3]});
  ExpectNear(CallOp("_attention", on_gpu), exact);
  if (arguments[0].toTensor().scalar_type() != at::kFloat) return;
  on_gpu.insert(on_gpu.begin(), "mma");
  ExpectNear(CallOp("_attention_by", on_gpu), exact);
}

class InternalOpsTest : public testing::TestWithParam<at::ScalarType> {
 protected:
  void SetUp() override {
    if (!FUSESERVE_WITH_CUDA || at::getNumGPUs() == 0) GTEST_SKIP() << "needs a CUDA device";
    at::manual_seed(0);
  }

  static at::Tensor Normal(at::IntArrayRef shape) { return at::randn(shape).to(GetParam()); }
};

TEST_P(InternalOpsTest, AttentionWithEachHeadSize) {
  for (const int64_t size : {24, 64, 80, 128}) {
    CheckAttention(
        {Normal({2, 70, 2, size}), Normal({2, 131, 1, size}), Normal({2, 131, 1, size})});
  }
}

TEST_P(InternalOpsTest, AttentionWithMasksAndSpecialValues) {
  const at::Tensor x = Normal({2, 133, 1, 32});
  const at::Tensor bias = Normal({133, 133});
  bias.slice(1, 64).fill_(-3e4);
  const at::Tensor values = Normal({2, 133, 1, 32});
  values[1][100][0][3] = std::numeric_limits<float>::quiet_NaN();
  CheckAttention({x, Normal(x.sizes()), values, bias, kNone});
  CheckAttention({x, Normal(x.sizes()), x, at::rand({2, 1, 1, 133}).gt(0.5), kNone});
  CheckAttention({x, Normal(x.sizes()), x, kNone, kNone, kNone, kNone, 40, 0});
}

TEST_P(InternalOpsTest, AttentionOverPackedRows) {
  const at::Tensor offsets = at::tensor({0, 3, 3, 4, 5, 6, 7, 9, 11, 12, 13, 150}, at::kInt);
  const std::vector<int64_t> shape{1, 160, 24, 32};
  CheckAttention({Normal(shape), Normal(shape), Normal(shape), kNone, kNone, offsets});
}

TEST_P(InternalOpsTest, Norms) {
  for (const int64_t width : {20, 96, 772, 9000}) {
    CheckOp("_norm", {Normal({7, width}), kNone, Normal({width}), kNone, 1e-5, true});
    CheckOp("_add_norm",
            {Normal({7, width}), Normal({width}), Normal({width}), at::randn({width}), 1e-5});
  }
}

TEST_P(InternalOpsTest, RotaryAndGate) {
  CheckOp("_rotary", {Normal({2, 5, 3, 40}), Normal({5, 1, 24}), Normal({5, 1, 24})});
  CheckOp("_gated", {Normal({5, 72}), Normal({5, 72}), "gelu"});
}

TEST_P(InternalOpsTest, SegmentSum) {
  CheckOp("_segment_sum", {Normal({70, 33}), at::tensor({-2, 50, 50, 51, 99}, at::kInt)});
}

TEST_P(InternalOpsTest, DepthwiseConvolutions) {
  using Pair = std::vector<int64_t>;
  const std::vector<std::array<int64_t, 3>> layers{{3, 1, 1}, {3, 2, 1}, {5, 1, 1},
                                                   {5, 2, 1}, {7, 1, 1}, {4, 3, 2}};
  for (const auto& [window, stride, dilation] : layers) {
    CheckOp("_convolution",
            {Normal({2, 12, 9, 11}), Normal({12, 1, window, window}), Normal({12}), kNone,
             Pair(2, stride), Pair(2, window / 2), Pair(2, dilation), 12, "relu"});
  }
}

// These reach both tiles, alone and in clusters. Whole numbers lose nothing in TF32.
TEST_P(InternalOpsTest, SmallConvolutions) {
  using Pair = std::vector<int64_t>;
  const auto whole = [&](at::IntArrayRef shape) { return Normal(shape).round(); };
  const std::vector<std::array<int64_t, 4>> layers{
      {5, 8, 4, 1}, {9, 24, 36, 3}, {7, 136, 100, 3}, {47, 16, 100, 3}, {20, 72, 132, 3}};
  setenv("FUSESERVE_CONVOLUTION_PATH", "own", 1);
  for (const auto& [size, inputs, outputs, window] : layers) {
    CheckOp(
        "_convolution",
        {whole({1, inputs, size, size}), whole({outputs, inputs, window, window}), whole({outputs}),
         whole({1, outputs, size, size}), Pair{1, 1}, Pair(2, window / 2), Pair{1, 1}, 1, "relu"});
  }
  unsetenv("FUSESERVE_CONVOLUTION_PATH");
}

TEST_P(InternalOpsTest, PoolingAndGroupNorm) {
  using Pair = std::vector<int64_t>;
  const at::Tensor x = Normal({2, 36, 9, 11}).add(1).contiguous(at::MemoryFormat::ChannelsLast);
  CheckOp("_max_pool", {x, Pair{3, 3}, Pair{2, 2}, Pair{1, 1}});
  CheckOp("_global_pool", {x});
  CheckOp("_group_norm", {x, 3, kNone, kNone, 1e-5, "silu", 0.0});
}

// These reach the kernel for a few rows, the skinny one alone and in clusters, and the persistent.
TEST_P(InternalOpsTest, WeightsThatWereSplit) {
  if (GetParam() != at::kFloat) return;
  const std::vector<std::array<int64_t, 3>> shapes{{3, 131, 68},   {70, 250, 60},
                                                   {9, 100, 1100}, {128, 770, 512},
                                                   {40, 131, 640}, {2100, 1100, 128}};
  for (const char* path : {"split", "mma"}) {
    setenv("FUSESERVE_LINEAR_PATH", path, 1);
    for (const auto& [rows, features, k] : shapes) {
      const at::Tensor x = Normal({rows, k});
      x[1][2] = std::numeric_limits<float>::quiet_NaN();
      const Arguments plain{x, Normal({features, k}), Normal({features}), "relu",
                            Normal({rows, features})};
      const Arguments on_gpu = OnGpu(plain);
      const auto parts = CallBoxed("_split_weight", {on_gpu[1]}).toTensorVector();
      ExpectNear(CallOp("_split_linear", {on_gpu[0], parts.at(0), parts.at(1), parts.at(2),
                                          features, k, on_gpu[2], "relu", on_gpu[4], parts.at(0)}),
                 ExactResult("linear_epilogue", plain));
    }
  }
  unsetenv("FUSESERVE_LINEAR_PATH");
}

INSTANTIATE_TEST_SUITE_P(In, InternalOpsTest, testing::Values(at::kFloat, at::kHalf),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace fuseserve::ops
