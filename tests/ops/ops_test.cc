// Every op and kernel once, on small shapes and with no Python, so that this program suits
// compute-sanitizer. The Python tests beside it go into depth.

#include "ops/ops.h"

#include <ATen/Context.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mish.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/softplus.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

namespace fuseserve::ops {
namespace {

// The parameter is "cpu", or the product to use on CUDA.
class OpsTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    at::manual_seed(0);
    if (GetParam() == "cpu") return;
    if (!FUSESERVE_WITH_CUDA || at::getNumGPUs() == 0) GTEST_SKIP() << "needs a CUDA device";
    setenv("FUSESERVE_LINEAR_PATH", GetParam().c_str(), 1);
    device_ = at::kCUDA;
  }

  [[nodiscard]] at::Tensor Random(at::IntArrayRef shape, at::ScalarType type = at::kFloat) const {
    return at::randn(shape).to(type).to(device_);
  }

  static at::Tensor Exact(const at::Tensor& tensor) { return tensor.cpu().to(at::kDouble); }

  static void ExpectClose(const at::Tensor& actual, const at::Tensor& exact) {
    ASSERT_EQ(actual.sizes(), exact.sizes());
    const double limit = actual.scalar_type() == at::kFloat ? 5e-7 : 0x1p-8;
    EXPECT_LE(Exact(actual).sub(exact).norm().item<double>(), limit * exact.norm().item<double>())
        << "shape " << exact.sizes();
  }

 private:
  at::Device device_ = at::kCPU;
};

class RowOpsTest : public OpsTest {};
class LinearTest : public OpsTest {};

TEST_P(RowOpsTest, SoftplusAndItsGradient) {
  for (const auto type : {at::kFloat, at::kBFloat16}) {
    const at::Tensor x = Random({5003}, type).slice(0, 1);
    const at::Tensor grad = Random({5002}, type);
    ExpectClose(Softplus(x, 2, 3), at::softplus(Exact(x), 2, 3));
    ExpectClose(SoftplusBackward(grad, x, 1, 20), Exact(grad).mul(Exact(x).sigmoid()));
  }
}

TEST_P(RowOpsTest, BiasRelu) {
  const at::Tensor x = Random({9, 7, 64});
  for (const at::Tensor& bias : {Random({64}), Random({7, 1})}) {
    ExpectClose(BiasRelu(x, bias), Exact(x).add(Exact(bias)).relu());
  }
}

TEST_P(RowOpsTest, SoftmaxAndItsGradient) {
  const std::vector<std::vector<int64_t>> shapes{{9, 3},      {270400, 3}, {9, 129},
                                                 {3, 5001},   {2, 9001},   {3, 70001},
                                                 {2, 393216}, {1, 800001}, {3, 70, 37}};
  for (const auto& shape : shapes) {
    const at::Tensor x = Random(shape);
    const at::Tensor grad = Random(shape);
    const at::Tensor y = Softmax(x, 1);
    // The CPU's stock kernel sums a long row less accurately than this limit.
    if (x.is_cpu() && shape[1] > 5001) continue;
    ExpectClose(y, Exact(x).softmax(1));
    ExpectClose(SoftmaxBackward(grad, y, 1),
                at::_softmax_backward_data(Exact(grad), Exact(y), 1, at::kDouble));
  }
}

TEST_P(RowOpsTest, DropoutFollowsTheSeed) {
  const at::Tensor x = Random({8, 1001}, at::kBFloat16);
  at::manual_seed(4);
  const at::Tensor dropped = at::dropout(x, 0.3, true);
  at::manual_seed(4);
  ExpectClose(DropoutSoftmax(x, 0.3, true), Exact(dropped).softmax(1));
  ExpectClose(DropoutSoftmax(x, 0.3, false), Exact(x).softmax(1));
}

TEST_P(LinearTest, Family) {
  const std::vector<std::array<int64_t, 3>> shapes{
      {3, 131, 68}, {30, 256, 640}, {300, 20, 128}, {260, 4500, 192}, {2100, 1100, 128}};
  for (const auto& [rows, features, depth] : shapes) {
    const at::Tensor x = Random({rows, depth});
    const at::Tensor weight = Random({features, depth}).div(depth);
    const at::Tensor bias = Random({features});
    const at::Tensor residual = Random({rows, features});
    const at::Tensor y = at::linear(Exact(x), Exact(weight), Exact(bias));
    const at::Tensor s = y.mul(4).clamp(-3, 5).logsumexp(1, /*keepdim=*/true);
    ExpectClose(Linear(x, weight, bias), y);
    ExpectClose(LinearBiasRelu(x, weight, bias), y.relu());
    ExpectClose(LinearEpilogue(x, weight, bias, "gelu", residual),
                at::gelu(y).add(Exact(residual)));
    ExpectClose(LinearDropoutSoftmax(x, weight, bias, 0.2, false), y.softmax(1));
    ExpectClose(LinearLogsumexpMish(x, weight, bias, 2, -3, 5), s.mul(at::mish(s)));
  }
}

TEST_P(LinearTest, WidelySpreadValues) {
  const at::Tensor spread = Random({64}).mul(8).exp();
  const at::Tensor x = Random({5, 64}).mul(spread);
  const at::Tensor weight = Random({33, 64}).div(spread);
  ExpectClose(Linear(x, weight, std::nullopt), at::linear(Exact(x), Exact(weight)));
}

TEST_P(LinearTest, AWrongShapeIsNamed) {
  EXPECT_THAT(
      [&] { Linear(Random({2, 3}), Random({4, 5}), std::nullopt); },
      testing::ThrowsMessage<c10::Error>(testing::HasSubstr("expected x of shape [..., 5]")));
}

std::string Name(const testing::TestParamInfo<std::string>& info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(On, RowOpsTest, testing::Values("cpu", "auto"), Name);
INSTANTIATE_TEST_SUITE_P(On, LinearTest, testing::Values("cpu", "split", "mma", "cublaslt"), Name);

}  // namespace
}  // namespace fuseserve::ops
