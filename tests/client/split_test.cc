#include "client/split.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <numeric>
#include <random>

#include "tests/client/tensors.h"

namespace fuseserve::client {
namespace {

using testing::ElementsAre;

ModelInfo Model(int64_t max_batch_size, const char* type, int64_t width, int64_t output_width) {
  return {"m",
          "",
          {},
          "",
          max_batch_size,
          {{"x", type, {-1, width}}},
          {{"y", "FP32", {-1, output_width}}}};
}

// A tensor of any size that takes no memory: its pages are never touched.
Tensor Untouched(const Shape& shape) {
  const size_t size = ByteSize(shape, sizeof(float));
  void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  EXPECT_NE(start, MAP_FAILED);
  const std::shared_ptr<void> owner(start, [size](void* address) { munmap(address, size); });
  return {"x", kFp32, shape, {{static_cast<char*>(start), size}, owner}};
}

TEST(RowsPerRequest, ObeysTheTightestLimit) {
  EXPECT_EQ(RowsPerRequest(100, 0, 4, {}), 100);
  EXPECT_EQ(RowsPerRequest(100, 8, 4, {}), 8);
  EXPECT_EQ(RowsPerRequest(100, 8, 4, {.rows_per_request = 3}), 3);
  EXPECT_EQ(RowsPerRequest(100, 8, 4, {.rows_per_request = 30}), 8);
  EXPECT_EQ(RowsPerRequest(100, 8, 4, {.max_message_bytes = 20}), 5);
  EXPECT_EQ(RowsPerRequest(100, 8, 4, {.max_message_bytes = 19}), 4);
  EXPECT_EQ(RowsPerRequest(100, 8, 4, {.max_message_bytes = 3}), 1);
  EXPECT_EQ(RowsPerRequest(100, 8, 0, {.max_message_bytes = 3}), 8);
  EXPECT_EQ(RowsPerRequest(100, 0, 1 << 30, {.max_message_bytes = SIZE_MAX}), 1);
}

TEST(Split, CoversEveryRowOnceWithinTheLimits) {
  std::mt19937 random(1);
  const auto up_to = [&random](int most) { return static_cast<int64_t>(1 + random() % most); };
  for (int trial = 0; trial < 500; ++trial) {
    const int64_t rows = up_to(70);
    const int64_t width = up_to(5);
    const int64_t output_width = up_to(9);
    const ModelInfo model = Model(up_to(20), "INT32", width, output_width);
    const SplitOptions options{up_to(25) - 1, static_cast<size_t>(up_to(400))};
    std::vector<int32_t> values(rows * width);
    std::iota(values.begin(), values.end(), 0);
    const Split split(model, {MakeTensor(kInt32, {rows, width}, values)}, model.outputs, options);

    std::string joined;
    for (int64_t i = 0; i < split.request_count(); ++i) {
      const Tensor piece = split.Inputs(i).at(0);
      const int64_t count = split.RowCount(i);
      ASSERT_THAT(piece.shape, ElementsAre(count, width));
      ASSERT_EQ(split.FirstRow(i) * width * 4, joined.size());
      ASSERT_GE(count, 1);
      ASSERT_LE(count, model.max_batch_size);
      ASSERT_TRUE(options.rows_per_request == 0 || count <= options.rows_per_request);
      const size_t message_bytes = count * std::max(width, output_width) * 4;
      ASSERT_TRUE(count == 1 || message_bytes <= options.max_message_bytes);
      ASSERT_LE(piece.data.view.size(), split.MaxInputBytes(0));
      joined += piece.data.view;
    }
    ASSERT_EQ(joined, Raw(values));
  }
}

TEST(Split, CutsAFullReferenceInputUnlessItTravelsInSharedMemory) {
  const ModelInfo model = Model(4096, "FP32", 393216, 393216);
  const Tensor x = Untouched({4096, 393216});

  const Split split(model, {x}, model.outputs, {.max_message_bytes = SIZE_MAX});
  ASSERT_EQ(split.request_count(), 4);
  EXPECT_EQ(split.RowCount(0), 1364);
  const Tensor last = split.Inputs(3).at(0);
  EXPECT_EQ(last.data.view.data() - x.data.view.data(), int64_t{4092} * 393216 * 4);
  EXPECT_EQ(last.data.view.size(), 4 * 393216 * 4);

  const Split whole(model, {x}, model.outputs, {.shared_memory = true});
  EXPECT_EQ(whole.request_count(), 1);
  EXPECT_EQ(whole.MaxInputBytes(0), 6'442'450'944);
  EXPECT_EQ(whole.MaxOutputBytes(model.outputs[0]), 6'442'450'944);
}

TEST(Split, RefusesWhatNoMessageCanHold) {
  const ModelInfo wide = Model(8, "FP32", 1 << 29, 1);
  EXPECT_THAT([&] { Split(wide, {Untouched({2, 1 << 29})}, {}, {}); },
              FailsWith("one row for model 'm' takes 2147483648 bytes"));
  const ModelInfo unbatched = Model(0, "FP32", 1 << 20, 1);
  EXPECT_THAT([&] { Split(unbatched, {Untouched({600, 1 << 20})}, {}, {}); },
              FailsWith("use shared memory"));
}

TEST(Split, CutsAModelWithoutABatchDimensionOnlyWhenToldTo) {
  const ModelInfo model = Model(0, "FP32", 1, 1);
  const Tensor x = MakeTensor<float>(kFp32, {3, 1}, {1, 2, 3});
  EXPECT_EQ(Split(model, {x}, {}, {.max_message_bytes = 4}).request_count(), 1);
  EXPECT_EQ(Split(model, {x}, {}, {.rows_per_request = 2}).request_count(), 2);
}

TEST(Split, CutsStringsAtRowsAndSizesRequestsByTheLongestRow) {
  const Tensor x = MakeStrings({3, 2}, {"a", "", "0123456789", "bc", "", "d"});
  const Split split(Model(8, "BYTES", 2, 1), {x}, {}, {.max_message_bytes = 59});
  ASSERT_EQ(split.request_count(), 2);
  EXPECT_THAT(DecodeStrings(split.Inputs(0)[0]), ElementsAre("a", "", "0123456789", "bc"));
  EXPECT_THAT(DecodeStrings(split.Inputs(1)[0]), ElementsAre("", "d"));
}

TEST(Split, NamesTheModelTheTensorAndBothValues) {
  ModelInfo model = Model(8, "FP32", 1, 1);
  model.inputs.push_back({"mask", "FP32", {-1, 1}, /*optional=*/true});
  const auto split = [&model](const std::vector<Tensor>& inputs) {
    return [&model, inputs] { Split(model, inputs, {}, {}); };
  };
  const Tensor x = MakeTensor<float>(kFp32, {2, 1}, {1, 2});
  Tensor mask = MakeTensor<float>(kFp32, {1, 1}, {1});
  mask.name = "mask";

  EXPECT_NO_THROW(split({x})());
  EXPECT_THAT(split({mask}), FailsWith("input 'x' of model 'm' is missing"));
  EXPECT_THAT(split({x, x}), FailsWith("input 'x' of model 'm' is given twice"));
  EXPECT_THAT(split({x, mask}), FailsWith("'mask' of model 'm' has 1 rows, but input 'x' has 2"));
  EXPECT_THAT(split({MakeTensor<float>(kFp32, {0, 1}, {})}), FailsWith("has no rows"));
  EXPECT_THAT(split({MakeTensor<float>(kFp32, {1}, {1})}),
              FailsWith("must have the shape [-1, 1], but it has [1]"));
  EXPECT_THAT(split({MakeTensor<double>(kFp64, {1, 1}, {1})}),
              FailsWith("must be FP32 (float32), but it is FP64 (float64)"));
  EXPECT_THAT(split({MakeTensor<float>(kFp32, {2, 1}, {1})}), FailsWith("8 bytes, but it has 4"));
}

}  // namespace
}  // namespace fuseserve::client
