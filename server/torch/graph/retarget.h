#pragma once

#include <torch/csrc/jit/ir/ir.h>

// Running a model on another device than those that its code names.
namespace fuseserve::backend::graph {

// Makes tensors on `device` wherever the code names one. A move between the CPU and a GPU gave a
// copy, so it still does wherever a write could tell.
void RetargetDevices(torch::jit::Graph& graph, c10::Device device);

// Tracing stores Python numbers as tensors, and loading moves those to the GPU with the weights.
// Arithmetic on sizes would then run there, and wait for the GPU to read each result.
void KeepNumbersOnHost(torch::jit::Graph& graph);

}  // namespace fuseserve::backend::graph
