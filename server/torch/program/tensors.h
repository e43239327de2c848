#pragma once

#include <ATen/core/Tensor.h>

#include "server/api/executor.h"
#include "server/torch/program/program.h"

// Between the server's tensors and torch's.
namespace fuseserve::backend {

// Both throw for a type that the other side lacks.
at::ScalarType TorchType(DataType type);
DataType WireType(at::ScalarType type);

bool IsReal(DataType type);

c10::Device TorchDevice(Device device);

// The input's pieces, joined in host memory of their own.
c10::IValue GatherOnHost(const BatchTensor& input);
Inputs GatherOnHost(const Batch& batch);

// Copies that a model may write to, on `device` unless they stay on the host. Those on a GPU are
// ready only for work on the current stream.
Inputs CopyInputs(const Inputs& inputs, const ProgramTraits& traits, c10::Device device);

// The same inputs with their first dimension cut or repeated to `rows`.
Inputs WithRows(const Inputs& inputs, int64_t rows);

size_t TensorBytes(const Inputs& inputs);

// A buffer that keeps a contiguous host tensor alive.
Buffer BufferOf(at::Tensor tensor);

}  // namespace fuseserve::backend
